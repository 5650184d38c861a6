"""The loop inside a pool's process. Pickled messages come in on standard input, and replies go out.

The first message holds the arguments that every handler is made with. Each later message names a handler, and holds
either a call's arguments or None, which only has the handler made.
"""

import os
import pickle
import signal
import struct
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, BinaryIO

Handler = Callable[..., Callable[..., Any]]
"""A class whose instances can be called, or a function that returns a function. It is sent by its name."""

HEADER = struct.Struct("!Q")
_STACK_BYTES = 16 << 20


def main() -> None:
    # Ctrl-C reaches the whole process group, but requests in flight still need their workers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Calls run on a thread with a stack of a known size, so that how deep they can go does not depend on `ulimit -s`.
    threading.stack_size(_STACK_BYTES)
    ThreadPoolExecutor(1).submit(_serve).result()


def _serve() -> None:
    # A library that prints must not write into the replies.
    sink = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    messages = _messages(sys.stdin.buffer)
    shared_arguments = next(messages)
    _reply(sink, None)
    instance_of = cache(lambda handler: handler(*shared_arguments))
    for handler, arguments in messages:
        # If a handler cannot be made, the process ends. That fault is the server's, and not the caller's.
        instance = instance_of(handler)
        try:
            _reply(sink, (None if arguments is None else instance(*arguments), None))
        except Exception as error:
            _reply(sink, (None, error))
        del arguments  # An idle worker should not hold the last image or schema.


def _messages(source: BinaryIO) -> Iterator[Any]:
    while header := source.read(HEADER.size):
        yield pickle.loads(source.read(*HEADER.unpack(header)))


def _reply(sink: BinaryIO, value: Any) -> None:
    message = pickle.dumps(value)
    sink.write(HEADER.pack(len(message)) + message)
    sink.flush()


if __name__ == "__main__":
    main()
