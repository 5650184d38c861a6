"""Text as editors and shells save it: UTF-8, UTF-16 or UTF-32, with or without a byte-order mark, and any line ends."""

import json
import shutil
import tempfile
from pathlib import Path
from typing import TextIO


def decode(data: bytes, errors: str = "strict") -> str:
    text = data.decode(json.detect_encoding(data), errors)
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


class TextFile:
    """A file that is too large to decode at once, and that may be read several times. Raises OSError."""

    def __init__(self, path: Path) -> None:
        self._path = path
        if not path.is_file():
            # A pipe can be read only once, so it is copied. The copy goes away with this object.
            self._folder = tempfile.TemporaryDirectory()
            self._path = Path(self._folder.name, "copy")
            with path.open("rb") as pipe, self._path.open("wb") as copy:
                shutil.copyfileobj(pipe, copy)
        with self._path.open("rb") as file:
            self._encoding = json.detect_encoding(file.read(4))

    def open(self) -> TextIO:
        """Bytes that are not UTF-8 become lone surrogates, so that the reader can name their line."""
        return self._path.open(encoding=self._encoding, errors="surrogateescape")
