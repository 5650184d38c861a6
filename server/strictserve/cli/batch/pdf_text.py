"""The text of a PDF's page, with what was filled into its form, or none if the page must be sent as a picture."""

import ctypes
import re
from collections.abc import Callable, Iterator
from typing import Any

import pypdfium2
from pypdfium2 import raw as pdfium

Box = tuple[float, float, float, float]
"""Left, bottom, right and top."""

# Stamps, Bates numbers and page numbers mostly stand within this share of a page's edges.
_MARGIN = 0.1
# A page is a scan if pictures cover more than such a share, and it has fewer than so many characters off the margins.
_SCANS = ((0.25, 80), (0.6, 300))
# Some printer drivers turn letters into drawings. A table's rules are fewer than this.
_DRAWN_LETTERS = 300
# PDFium puts one of these in place of a hyphen at a line's end, and joins the two lines.
_LINE_END_HYPHEN = re.compile("[\x02\ufffe]")
_NO_CHARACTER = re.compile("[\x00-\x08\x0b-\x1f\ufffd\uffff]")
_BUTTONS = (pdfium.FPDF_FORMFIELD_CHECKBOX, pdfium.FPDF_FORMFIELD_RADIOBUTTON)
_FARTHEST_LABEL_POINTS = 200


def page_text(page: pypdfium2.PdfPage) -> str:
    """The document's `init_forms` must have been called before the page was loaded."""
    text_page = page.get_textpage()
    text = _LINE_END_HYPHEN.sub("-", text_page.get_text_bounded()).replace("\r\n", "\n").replace("\r", "\n")
    text, lost = _NO_CHARACTER.subn("", text)
    # A font that does not say what its letters are gives such characters for most of them.
    if lost > len(text) / 4 or _is_scan(page, text_page, text):
        return ""
    return "\n".join([text.strip(), *_filled_in(page, text_page)]).strip()


def _is_scan(page: pypdfium2.PdfPage, text_page: pypdfium2.PdfTextPage, text: str) -> bool:
    left, bottom, right, top = page.get_bbox()
    across, down = (right - left) * _MARGIN, (top - bottom) * _MARGIN
    characters = len(text_page.get_text_bounded(left + across, bottom + down, right - across, top - down).strip())
    if characters >= max(most for _, most in _SCANS):
        return False
    covered, drawings, is_recognised = 0.0, 0, False
    for each in page.get_objects():
        if each.type == pdfium.FPDF_PAGEOBJ_IMAGE:
            box = _place_on_page(each)
            covered += max(0, min(box[2], right) - max(box[0], left)) * max(0, min(box[3], top) - max(box[1], bottom))
        elif each.type == pdfium.FPDF_PAGEOBJ_PATH:
            drawings += 1
        elif each.type == pdfium.FPDF_PAGEOBJ_TEXT:
            # OCR lays the text that it has recognised invisibly over the scan.
            is_recognised |= pdfium.FPDFTextObj_GetTextRenderMode(each) == pdfium.FPDF_TEXTRENDERMODE_INVISIBLE
    least_text = _SCANS[0][1]
    if is_recognised and len(text.strip()) >= least_text:
        return False
    area = (right - left) * (top - bottom)
    is_drawn = drawings > _DRAWN_LETTERS and characters < least_text
    return is_drawn or any(covered > share * area and characters < most for share, most in _SCANS)


def _place_on_page(image: pypdfium2.PdfObject) -> Box:
    """An image inside a form object has its bounds in that object's own coordinates."""
    box: Box = image.get_bounds()
    container = image.container
    while container is not None:
        box, container = container.get_matrix().on_rect(*box), container.container
    return box


def _filled_in(page: pypdfium2.PdfPage, text_page: pypdfium2.PdfTextPage) -> Iterator[str]:
    """A line `label: value` for each field that has a value, and each text that was typed onto the page."""
    if not (count := pdfium.FPDFPage_GetAnnotCount(page)):
        return
    runs = [text_page.get_rect(index) for index in range(text_page.count_rects())]
    found = []
    for index in range(count):
        annotation, rectangle = pdfium.FPDFPage_GetAnnot(page, index), pdfium.FS_RECTF()
        try:
            pdfium.FPDFAnnot_GetRect(annotation, rectangle)
            description, name, value, is_button = _entry(page.formenv, annotation)
        finally:
            pdfium.FPDFPage_CloseAnnot(annotation)
        if value := value.replace("\r\n", "\n").replace("\r", "\n").strip():
            box = (rectangle.left, rectangle.bottom, rectangle.right, rectangle.top)
            # A field's name is often a code such as f1_07, so the words printed beside it are a better label.
            printed = text_page.get_text_bounded(*run) if (run := _label_of(box, runs, is_button)) else ""
            label = " ".join((description or printed or name).split()).rstrip(":")
            found.append((-round(box[3]), box[0], _NO_CHARACTER.sub("", f"{label}: {value}" if label else value)))
    yield from (line for *_, line in sorted(found))


def _entry(form: Any, annotation: Any) -> tuple[str, str, str, bool]:
    """An annotation's description, name and value, and whether it is a box to tick."""
    if pdfium.FPDFAnnot_GetFlags(annotation) & pdfium.FPDF_ANNOT_FLAG_HIDDEN:
        return "", "", "", False
    subtype = pdfium.FPDFAnnot_GetSubtype(annotation)
    kind = pdfium.FPDFAnnot_GetFormFieldType(form, annotation) if form and subtype == pdfium.FPDF_ANNOT_WIDGET else -1
    if kind < 0:
        # A page that was copied out of its form keeps the widgets and their values, but they are no fields any more.
        key = {pdfium.FPDF_ANNOT_FREETEXT: b"Contents", pdfium.FPDF_ANNOT_WIDGET: b"V"}.get(subtype)
        return "", "", _string(pdfium.FPDFAnnot_GetStringValue, annotation, key) if key else "", False
    description = _string(pdfium.FPDFAnnot_GetFormFieldAlternateName, form, annotation)
    name = _string(pdfium.FPDFAnnot_GetFormFieldName, form, annotation)
    if kind not in _BUTTONS:
        return description, name, _string(pdfium.FPDFAnnot_GetFormFieldValue, form, annotation), False
    # A group of radio buttons shares one description, so each is known by the words beside it.
    own_description = description if kind == pdfium.FPDF_FORMFIELD_CHECKBOX else ""
    return own_description, name, "[x]" if pdfium.FPDFAnnot_IsChecked(form, annotation) else "[ ]", True


def _label_of(box: Box, runs: list[Box], is_button: bool) -> Box | None:
    """The nearest run of text before or above a field. A box to tick has it on either side."""
    left, bottom, right, top = box
    near = []
    for run in runs:
        if run[1] < top and run[3] > bottom:
            if run[0] < left:
                near.append((max(0, left - run[2]), run))
            elif is_button:
                near.append((max(0, run[0] - right) / 2, run))
        elif not is_button and run[1] >= top and run[0] < right and run[2] > left:
            near.append(((run[1] - top) * 10, run))  # A label above stands much closer than one on the same line.
    return min((each for each in near if each[0] < _FARTHEST_LABEL_POINTS), default=(0, None))[1]


def _string(get: Callable[..., int], *arguments: Any) -> str:
    """PDFium first tells a string's size in bytes, and then writes it as UTF-16 with a closing zero."""
    buffer = ctypes.create_string_buffer(size := get(*arguments, None, 0))
    get(*arguments, ctypes.cast(buffer, ctypes.POINTER(pdfium.FPDF_WCHAR)), size)
    return buffer.raw[:-2].decode("utf-16-le", "replace")
