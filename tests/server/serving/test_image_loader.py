"""Images come out upright and in RGB, bad ones are named, and only allowed hosts are asked."""

import asyncio
import struct
import threading
import time
import zlib
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from PIL import Image

from strictserve.core.errors import ApiError
from strictserve.core.generation import ImagePart
from strictserve.serving import image_loader
from strictserve.serving.image_loader import ImageLoader
from strictserve.workers.decoding import ImageDecoder
from strictserve.workers.pools import bulk_pool
from tests.support.receipts import data_url, receipt, saved

PICTURE = receipt(0)[0].crop((0, 0, 400, 304))
PNG = saved(PICTURE)
decode = ImageDecoder()


def sideways(kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    return saved(PICTURE.transpose(Image.Transpose.ROTATE_90), kind, exif=exif.tobytes())


def ink_on_nothing():
    image = Image.new("RGBA", PICTURE.size, "black")
    image.putalpha(PICTURE.convert("L").point(lambda level: 255 - level))
    return saved(image)


@pytest.mark.parametrize(
    "data",
    [
        *(sideways(kind) for kind in ("JPEG", "PNG", "WEBP", "TIFF", "HEIF")),
        ink_on_nothing(),
        saved(PICTURE.convert("CMYK"), "JPEG"),
        saved(PICTURE.convert("P"), "GIF"),
        saved(Image.fromarray(np.asarray(PICTURE.convert("L"), np.uint16) * 257)),
        saved(PICTURE, "MPO", save_all=True, append_images=[Image.new("RGB", (8, 8))]),
    ],
    ids=range(10),
)
def test_a_picture_is_the_same_however_it_was_saved(data):
    image = decode(data, 10**6)
    assert (image.mode, image.size) == ("RGB", PICTURE.size)
    assert np.abs(np.asarray(image, float) - np.asarray(PICTURE, float)).mean() < 2


def test_a_large_picture_is_scaled_down_upright():
    assert decode(sideways("JPEG"), 100 * 76).size == (100, 76)


@pytest.fixture(scope="module")
def load():
    with asyncio.Runner() as runner:
        pool = bulk_pool()
        settings = {"closed": (2, []), "open": (2, ["127.0.0.1"]), "blind": (0, [])}
        loaders = {name: ImageLoader(pool, *each) for name, each in settings.items()}

        def load(*urls, loader="closed"):
            parts = [ImagePart(0, url, f"content[{index}]") for index, url in enumerate(urls)]
            (message,) = runner.run(loaders[loader].load([{"role": "user", "content": "", "images": parts}]))
            return [part.pixels for part in message["images"]]

        yield load
        for part in (pool, *loaders.values()):
            runner.run(part.close())


def refusal(load, *urls, **options):
    with pytest.raises(ApiError) as caught:
        load(*urls, **options)
    assert (caught.value.status, caught.value.param) == (400, f"content[{len(urls) - 1}]")
    return str(caught.value)


def claiming(width, height):
    header = b"IHDR" + struct.pack(">II", width, height) + PNG[24:29]
    return PNG[:12] + header + struct.pack(">I", zlib.crc32(header)) + PNG[33:]


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        (data_url(PNG[:-400]), "cut short"),
        (data_url(b"<svg/>"), "not a picture"),
        (data_url(b"%PDF-1.7"), "is a PDF"),
        (data_url(claiming(50_000, 50_000)), "50000 by 50000"),
        (data_url(saved(PICTURE, "TIFF", save_all=True, append_images=[PICTURE])), "several pages"),
        ("data:image/png,abc", "base64"),
        ("data:image/png;base64,é", "not valid base64"),
        ("receipt.png", "--allowed-media-domains"),
    ],
    ids=range(8),
)
def test_a_bad_image_is_named_with_its_place(load, url, cause):
    assert cause in refusal(load, data_url(PNG), url)


def test_limits_on_count_and_bytes(load, monkeypatch):
    assert "cannot see" in refusal(load, data_url(PNG), loader="blind")
    assert "at most 2 images" in refusal(load, *[data_url(PNG)] * 3)
    assert load(data_url(PNG).rstrip("="))[0].tobytes() == PICTURE.tobytes()
    monkeypatch.setattr(image_loader, "MAX_IMAGE_BYTES", 100)
    assert "larger than" in refusal(load, data_url(PNG))


@pytest.fixture
def host():
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.headers["host"].partition(":")[0] + self.path)
            moved = {"/here": "/image", "/away": f"http://localhost:{port}/image", "/loop": "/loop"}.get(self.path)
            self.send_response(302 if moved else 404 if self.path == "/gone" else 200)
            if moved:
                self.send_header("Location", moved)
            self.end_headers()
            with suppress(OSError):
                for _ in range(40 if self.path == "/slow" else 1):
                    self.wfile.write(PNG)
                    time.sleep(0.05 * (self.path == "/slow"))

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        port = server.server_port
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{port}", asked
        server.shutdown()


def test_only_allowed_hosts_are_asked_and_only_within_limits(load, host, monkeypatch):
    url, asked = host
    assert "fetches nothing" in refusal(load, f"{url}/image")
    assert asked == []
    assert load(f"{url}/here", loader="open")[0].tobytes() == PICTURE.tobytes()
    for path, cause in (("away", "'localhost'"), ("loop", "redirects"), ("gone", "404")):
        assert cause in refusal(load, f"{url}/{path}", loader="open")
    assert "http: or https:" in refusal(load, "ftp://127.0.0.1/image", loader="open")
    assert all(each.startswith("127.0.0.1/") for each in asked)
    monkeypatch.setattr(image_loader, "FETCH_SECONDS", 0.5)
    assert "did not arrive" in refusal(load, f"{url}/slow", loader="open")
    monkeypatch.undo()
    monkeypatch.setattr(image_loader, "MAX_IMAGE_BYTES", 100)
    assert "larger than" in refusal(load, f"{url}/image", loader="open")
