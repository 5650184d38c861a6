"""Counts the tokens of text that has a limit of its own, such as a model's thinking."""

from collections.abc import Mapping
from typing import NamedTuple

from .network import Slot
from .spelling import Speller
from .states import Item, State


class Meters(NamedTuple):
    """`room` holds the tokens left to each such text that is under way."""

    room: Mapping[Slot, int]
    least_limit: float
    longest_ending: int = 8
    """Such a text can always end after the rest of a character, and one more."""

    @property
    def is_low(self) -> bool:
        """Whether the next token could leave a text too little room to end."""
        return min([self.least_limit, *self.room.values()]) <= self.longest_ending

    def spend(self, state: State, speller: Speller) -> tuple[State, "Meters"]:
        """Takes the state after a token. Drops from it the texts that are used up, or could not end in time."""
        if self.least_limit == float("inf"):
            return state, self
        room = {
            slot: self.room[slot] - 1 if slot in self.room else slot.max_tokens
            for _, slot, _ in state
            if slot.max_tokens is not None
        }

        def has_room(item: Item) -> bool:
            lexeme, slot, _ = item
            return slot not in room or room[slot] >= max(speller.ending(lexeme)[0], 1)

        if any(left <= self.longest_ending for left in room.values()):
            state = frozenset(filter(has_room, state))
            room = {slot: room[slot] for _, slot, _ in state if slot in room}
        return state, self._replace(room=room)
