"""Counts the tokens of text that has a limit of its own, such as a model's thinking."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from strictserve_grammar.matchers.earley.network import Slot
from strictserve_grammar.matchers.earley.spelling import Speller
from strictserve_grammar.matchers.earley.states import Item, State

# Such a text can always end after the rest of a character, and one more.
_LONGEST_ENDING = 8


class Meters(NamedTuple):
    """`room` holds the tokens left to each such text that is under way."""

    room: Mapping[Slot, int]

    def are_low(self, slots: Iterable[Slot]) -> bool:
        """Whether the next token could leave one of these texts too little room to end."""
        return any(left <= _LONGEST_ENDING for left in self._after_token(slots).values())

    def spend(self, state: State, speller: Speller) -> tuple[State, "Meters"]:
        """Takes the state after a token. Drops from it the texts that are used up, or could not end in time."""
        room = self._after_token(slot for _, slot, _ in state)

        def has_room(item: Item) -> bool:
            lexeme, slot, _ = item
            return slot not in room or room[slot] >= max(speller.ending(lexeme)[0], 1)

        if any(left <= _LONGEST_ENDING for left in room.values()):
            state = frozenset(filter(has_room, state))
            room = {slot: room[slot] for _, slot, _ in state if slot in room}
        return state, Meters(room)

    def _after_token(self, slots: Iterable[Slot]) -> dict[Slot, int]:
        return {
            slot: self.room[slot] - 1 if slot in self.room else slot.max_tokens
            for slot in slots
            if slot.max_tokens is not None
        }
