"""A folder of images and PDFs, as pages."""

import io

import numpy as np
import pytest
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from PIL import Image

from strictserve.cli.batch.inputs import read_inputs
from strictserve.core.errors import StartError
from tests.support.receipts import receipt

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
    with pytest.raises(StartError, match="holds no image or PDF"):
        read_inputs(tmp_path, None)
    with pytest.raises(StartError, match=r"gone\.png cannot be read"):
        read_inputs(tmp_path / "gone.png", None)
