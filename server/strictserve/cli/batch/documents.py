"""Reads images and PDFs as pages: a page's text where it has some, and otherwise its picture."""

import hashlib
import io
import logging
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pypdfium2
from PIL import Image

from strictserve.cli.batch.pdf_text import page_text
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
# A fax has up to four times as many dots across as down. A greater ratio is a fault in the file's tags.
_MOST_STRETCH = 4.5
_ORIENTATION_TAG, _FIRST_SIDEWAYS_ORIENTATION = 274, 5

# Many forms also have an XFA version, of which pypdfium2 warns. Their ordinary fields hold the same values.
logging.getLogger("pypdfium2").setLevel(logging.ERROR)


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
        with _open_pdf(file) as document:
            for index, page in enumerate(document):
                text = page_text(page)
                page.close()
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


def _open_pdf(file: Path) -> pypdfium2.PdfDocument:
    document = pypdfium2.PdfDocument(file)
    if document.get_formtype() == pypdfium2.raw.FORMTYPE_XFA_FULL:
        document.close()
        raise ValueError("it is an XFA form, which only Adobe's programs can show. Print it to a new PDF from one")
    # Without this, a form's values are neither read nor drawn.
    document.init_forms()
    return document


def _render(file: Path, index: int) -> bytes:
    with _open_pdf(file) as document:
        page = document[index]
        return _as_png(page.render(scale=_LONGEST_EDGE / max(page.get_size())).to_pil())


def _frame(file: Path, index: int) -> bytes:
    with Image.open(file) as image:
        image.seek(index)
        across, down = (float(dots) for dots in image.info.get("dpi", (1, 1)))
        if image.getexif().get(_ORIENTATION_TAG, 1) >= _FIRST_SIDEWAYS_ORIENTATION:
            across, down = down, across  # Pillow turns the page upright as it loads it.
        frame = image.convert("RGB") if image.mode in ("CMYK", "YCbCr") else image
        # A model takes pixels to be square, and a fax's are twice as tall as they are wide.
        if min(across, down) > 0 and 1.1 < max(across, down) / min(across, down) < _MOST_STRETCH:
            frame.load()
            size = (round(frame.width * max(1, down / across)), round(frame.height * max(1, across / down)))
            frame = frame.resize(size)
        return _as_png(frame)


def _as_png(image: Image.Image) -> bytes:
    data = io.BytesIO()
    image.save(data, "PNG", compress_level=3)
    return data.getvalue()
