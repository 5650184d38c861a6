"""Reads images and PDFs as pages: a page's text where it has some, and otherwise its picture."""

import hashlib
import io
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pypdfium2
from PIL import Image

from strictserve.core.limits import MAX_IMAGE_BYTES, MAX_IMAGE_PIXELS

_TIFF_SUFFIXES = (".tif", ".tiff")
DOCUMENT_SUFFIXES = (
    ".pdf",
    ".jpg",
    ".jpeg",
    ".png",
    ".webp",
    ".gif",
    ".bmp",
    ".heic",
    ".heif",
    ".avif",
    *_TIFF_SUFFIXES,
)
UNREADABLE = (OSError, ValueError, pypdfium2.PdfiumError, Image.DecompressionBombError)

# About 175 dpi for A4.
_LONGEST_EDGE = 2048
# Less text than this over a scan is a stamp or a page number.
_STAMP_CHARACTERS = 80


@dataclass(frozen=True)
class Page:
    file: str
    number: int | None
    """None for a file that is one picture."""
    text: str = ""
    """For a picture, its file's digest, by which a resumed run knows it."""
    picture: Callable[[], bytes] | None = None
    problem: str | None = None


def read_pages(path: Path) -> Iterator[Page]:
    """Of one file, or of all in a folder and below it, by name."""
    root = path if path.is_dir() else path.parent
    for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
        relative = file.relative_to(root)
        name = str(relative).encode(errors="replace").decode()
        if path.is_dir() and (file.is_dir() or any(part.startswith(".") for part in relative.parts)):
            continue
        if file.suffix.lower() not in DOCUMENT_SUFFIXES:
            print(f"{name} is no image or PDF, and is left out.", file=sys.stderr)
            continue
        try:
            yield from list(_pages(file, name))
        except UNREADABLE as error:
            yield Page(name, None, problem=f"{name} cannot be read: {str(error).rstrip('.')}.")


def _pages(file: Path, name: str) -> Iterator[Page]:
    with file.open("rb") as data:
        digest = hashlib.file_digest(data, "sha256").hexdigest()
    if file.suffix.lower() == ".pdf":
        with pypdfium2.PdfDocument(file) as document:
            for index, page in enumerate(document):
                text = _text_of(page)
                yield Page(name, index + 1, text or digest, None if text else partial(_render, file, index))
    elif file.suffix.lower() in _TIFF_SUFFIXES:
        # A scanner's TIFF holds several pages, often uncompressed.
        Image.MAX_IMAGE_PIXELS = MAX_IMAGE_PIXELS
        with Image.open(file) as image:
            frames = getattr(image, "n_frames", 1)
        for index in range(frames):
            yield Page(name, index + 1 if frames > 1 else None, digest, partial(_frame, file, index))
    elif file.stat().st_size > MAX_IMAGE_BYTES:
        raise ValueError(f"it is larger than {MAX_IMAGE_BYTES >> 20} MiB")
    else:
        yield Page(name, None, digest, file.read_bytes)


def _text_of(page: pypdfium2.PdfPage) -> str:
    text: str = page.get_textpage().get_text_bounded().replace("\r\n", "\n").strip()
    if len(text) < _STAMP_CHARACTERS:
        for image in page.get_objects([pypdfium2.raw.FPDF_PAGEOBJ_IMAGE]):
            left, bottom, right, top = image.get_bounds()
            if (right - left) * (top - bottom) > page.get_width() * page.get_height() / 4:
                return ""
    return text


def _render(file: Path, index: int) -> bytes:
    with pypdfium2.PdfDocument(file) as document:
        page = document[index]
        return _as_png(page.render(scale=_LONGEST_EDGE / max(page.get_size())).to_pil())


def _frame(file: Path, index: int) -> bytes:
    with Image.open(file) as image:
        image.seek(index)
        return _as_png(image.convert("RGB") if image.mode in ("CMYK", "YCbCr") else image)


def _as_png(image: Image.Image) -> bytes:
    data = io.BytesIO()
    image.save(data, "PNG", compress_level=3)
    return data.getvalue()
