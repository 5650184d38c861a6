"""The loop inside a pool's process: pickled calls come in on standard input, and replies go out."""

import os
import pickle
import signal
import struct
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, BinaryIO

HEADER = struct.Struct("!Q")
_STACK_BYTES = 16 << 20


def _messages(source: BinaryIO) -> Iterator[Any]:
    while header := source.read(HEADER.size):
        yield pickle.loads(source.read(*HEADER.unpack(header)))


def _reply(sink: BinaryIO, value: Any) -> None:
    message = pickle.dumps(value)
    sink.write(HEADER.pack(len(message)) + message)
    sink.flush()


def main() -> None:
    # Ctrl-C reaches the whole process group, but requests in flight still need their workers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # On a stack of its own, what a call can do does not depend on `ulimit -s`.
    threading.stack_size(_STACK_BYTES)
    ThreadPoolExecutor(1).submit(_serve).result()


def _serve() -> None:
    # A library that prints must not write into the replies.
    sink = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    messages = _messages(sys.stdin.buffer)
    make_handler, arguments = next(messages)
    handler = make_handler(*arguments)
    _reply(sink, None)
    for arguments in messages:
        try:
            _reply(sink, (handler(*arguments), None))
        except Exception as error:
            _reply(sink, (None, error))


if __name__ == "__main__":
    main()
