"""Keeps many batches in flight, and hands their results on in the input's order."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable
from typing import NamedTuple

from strictserve.cli.batch.inputs import Line
from strictserve.cli.batch.sender import Entry, Sender

Save = Callable[[list[Line], list[Entry], str | None], None]
"""Takes lines, their entries, and the model that made them."""

# So many batches may be read ahead of the oldest, which keeps the servers busy while that one is tried again.
_LEAST_AHEAD = 128
_MOST_CHARACTERS_AHEAD = 8 << 20
# A picture counts as so many characters, which lets 128 be in memory.
_PICTURE_CHARACTERS = 64 << 10


class _Sent(NamedTuple):
    lines: list[Line]
    characters: int
    entries: asyncio.Task[list[Entry]]


async def send_all(batches: Iterable[list[Line]], sender: Sender, save: Save) -> None:
    sent, characters = deque[_Sent](), 0

    async def save_oldest() -> None:
        nonlocal characters
        entries = await sent[0].entries
        oldest = sent.popleft()
        characters -= oldest.characters
        save(oldest.lines, entries, sender.model)

    def is_far_ahead() -> bool:
        return len(sent) >= max(_LEAST_AHEAD, 2 * sender.pace.limit) or characters > _MOST_CHARACTERS_AHEAD

    try:
        for lines in batches:
            size = sum(_PICTURE_CHARACTERS if line.picture else len(line.text) for line in lines)
            sent.append(_Sent(lines, size, asyncio.create_task(sender.send(lines))))
            characters += size
            await asyncio.sleep(0)
            while sent and (sent[0].entries.done() or is_far_ahead()):
                await save_oldest()
        while sent:
            await save_oldest()
    finally:
        for each in sent:
            each.entries.cancel()
        await asyncio.gather(*(each.entries for each in sent), return_exceptions=True)
