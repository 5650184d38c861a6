"""A folder of images and PDFs, as pages."""

import io
from pathlib import Path

import numpy as np
import pytest
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from PIL import Image

from strictserve.cli.batch.inputs import read_inputs
from strictserve.core.errors import StartError
from tests.support.receipts import receipt

FILES = Path(__file__).with_name("files")
PICTURE = receipt(0)[0]


def test_a_page_is_its_text_where_it_has_some_and_otherwise_its_picture(tmp_path, capsys):
    with PdfPages(tmp_path / "a.PDF") as pdf:
        for words, is_scan in (("Total 12.50", False), ("Scanned", True)):
            figure = Figure((4, 4))
            figure.text(0.1, 0.02, words)
            if is_scan:
                figure.add_axes((0, 0.1, 1, 0.9)).imshow(PICTURE)
            pdf.savefig(figure)
    (tmp_path / "b").mkdir()
    PICTURE.save(tmp_path / "b/scan.tif", save_all=True, append_images=[PICTURE.rotate(90)])
    PICTURE.save(tmp_path / "c.jpg")
    for name in ("d.pdf", "notes.docx", ".DS_Store"):
        (tmp_path / name).write_text("Not what its name says.")

    text, scan, _, second, photo, broken = lines = read_inputs(tmp_path, None)
    pages = ["a.PDF#page=1", "a.PDF#page=2", "b/scan.tif#page=1", "b/scan.tif#page=2"]
    assert [line.id for line in lines] == [*pages, "c.jpg", "d.pdf"]
    assert (text.text, text.picture, text.cells) == ("Total 12.50", None, {"file": "a.PDF", "page": 1})
    assert np.asarray(Image.open(io.BytesIO(scan.picture()))).std() > 20
    assert Image.open(io.BytesIO(second.picture())).tobytes() == PICTURE.rotate(90).tobytes()
    assert photo.picture() == (tmp_path / "c.jpg").read_bytes()
    assert "d.pdf cannot be read" in broken.problem
    assert capsys.readouterr().err == "notes.docx is no image or PDF, and is left out.\n"

    PICTURE.rotate(1).save(tmp_path / "c.jpg")
    assert read_inputs(tmp_path / "c.jpg", None)[0].text != photo.text  # So a resumed run does not take the old result.


def test_a_folder_with_nothing_to_read_is_named(tmp_path):
    with pytest.raises(StartError, match="holds no image, PDF or Parquet file"):
        read_inputs(tmp_path, None)
    with pytest.raises(StartError, match=r"gone\.png cannot be read"):
        read_inputs(tmp_path / "gone.png", None)


def pdf(tmp_path, content, *annotations):
    """One page, with the font F and the image I. PDFium makes the missing table of offsets by itself."""
    references = " ".join(f"{number} 0 R" for number in range(7, 7 + len(annotations)))
    objects = [
        f"<</Type/Catalog/Pages 2 0 R/AcroForm<</Fields[{references}]/DA(/F 12 Tf)/DR<</Font<</F 5 0 R>>>>>>>>",
        "<</Type/Pages/Kids[3 0 R]/Count 1>>",
        "<</Type/Page/Parent 2 0 R/MediaBox[0 0 612 792]/Resources<</Font<</F 5 0 R>>/XObject<</I 6 0 R>>>>"
        f"/Contents 4 0 R/Annots[{references}]>>",
        f"<</Length {len(content)}>>stream\n{content}\nendstream",
        "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>",
        "<</Subtype/Image/Width 1/Height 1/ColorSpace/DeviceGray/BitsPerComponent 8/Length 1>>stream\n~\nendstream",
        *(f"<</Type/Annot/F 4{each}>>" for each in annotations),
    ]
    body = "".join(f"{number} 0 obj\n{each}\nendobj\n" for number, each in enumerate(objects, 1))
    (tmp_path / "in.pdf").write_text(f"%PDF-1.7\n{body}trailer<</Root 1 0 R>>\n%%EOF")
    (line,) = read_inputs(tmp_path / "in.pdf", None)
    return line


def words(text, top=700, lines=1, mode=0):
    return f"BT /F 12 Tf {mode} Tr 14 TL 70 {top} Td ({text}) Tj " + f"({text}) ' " * (lines - 1) + "ET "


def test_a_forms_values_are_sent_with_their_labels(tmp_path):
    (line,) = read_inputs(FILES / "filled-form.pdf", None)
    assert line.text.endswith("Full name: Maria Lopez")

    box = "/Subtype/Widget/FT/Btn/T({0})/V/{1}/AS/{1}/AP<</N<</Yes 6 0 R>>>>/Rect[50 {2} 62 {3}]"
    line = pdf(
        tmp_path,
        words("City", 700) + words("Married", 650) + words("Retired", 620),
        box.format("c1", "Yes", 648, 660),
        box.format("c2", "Off", 618, 630),
        "/Subtype/Widget/FT/Tx/T(f1_01)/V(Oslo)/Rect[70 675 300 695]",
        "/Subtype/Widget/FT/Tx/T(f1_02)/TU(Date of birth)/V(1 May)/Rect[70 500 300 520]",
        "/Subtype/Widget/FT/Tx/T(f1_03)/Rect[70 400 300 420]",
        "/Subtype/FreeText/Contents(Typed on top)/Rect[70 300 300 320]",
    )
    filled_in = ["City: Oslo", "Married: [x]", "Retired: [ ]", "Date of birth: 1 May", "Typed on top"]
    assert line.text.splitlines() == ["City", "Married", "Retired", *filled_in]


def test_a_scanned_form_is_drawn_with_its_values(tmp_path):
    scan, field = "q 612 0 0 792 0 0 cm /I Do Q", "/Subtype/Widget/FT/Tx/T(a)/V({})/Rect[70 675 300 695]"
    assert len({pdf(tmp_path, scan, field.format(value)).picture() for value in ("Oslo", "Rome")}) == 2


@pytest.mark.parametrize("name", ["scan-with-long-stamp.pdf", "scan-in-strips.pdf", "scan-in-form-object.pdf"])
def test_a_stamped_scan_is_sent_as_a_picture(name):
    (line,) = read_inputs(FILES / name, None)
    assert Image.open(io.BytesIO(line.picture())).height == 2048


@pytest.mark.parametrize(
    ("content", "is_picture"),
    [
        ("q 612 0 0 792 0 0 cm /I Do Q " + words("Received on 3 May by the office of the clerk", lines=3), True),
        ("q 612 0 0 792 0 0 cm /I Do Q " + words("Text that OCR has found in the scan", lines=3, mode=3), False),
        ("q 612 0 0 792 0 0 cm /I Do Q " + words("A letter on a printed background", lines=12), False),
        ("q 400 0 0 400 0 0 cm /I Do Q " + words("A caption that explains a photo", lines=3), False),
        ("100 100 5 5 re f " * 400 + words("Page 1", top=10), True),
    ],
    ids=["stamp", "OCR", "letterhead", "caption", "drawn letters"],
)
def test_text_over_a_picture_is_sent_if_it_is_the_pages_own(tmp_path, content, is_picture):
    assert bool(pdf(tmp_path, content).picture) == is_picture


def test_a_hyphen_at_a_lines_end_stays_a_hyphen():
    (line,) = read_inputs(FILES / "line-end-hyphens.pdf", None)
    assert line.text == "Invoice for Mrs Anna Smith-Jones, payable to the inter-national account"


def test_a_fax_gets_square_pixels():
    (line,) = read_inputs(FILES / "fax.tif", None)
    with Image.open(FILES / "fax.tif") as fax:
        assert Image.open(io.BytesIO(line.picture())).size == (fax.width, round(fax.height * 204 / 98))
