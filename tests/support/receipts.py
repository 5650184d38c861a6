"""Draws receipts whose fields are known."""

import base64
import io
import random
from typing import Any

from PIL import Image, ImageDraw, ImageFont

_SHOPS = ["Corner Bakery", "Green Grocer", "City Books", "Harbour Cafe", "Maple Hardware", "Sunny Florist"]
_ITEMS = ["Bread", "Apples", "Notebook", "Coffee", "Screws", "Tulips", "Milk", "Tape"]
_PAYMENTS = ["card", "cash", "voucher"]
_CURRENCIES = ["EUR", "GBP", "USD"]

SCHEMA: dict[str, Any] = {
    "type": "object",
    "properties": {
        "shop_name": {"type": "string", "maxLength": 30},
        "total_amount": {"type": "number"},
        "currency": {"enum": _CURRENCIES},
        "payment_method": {"enum": _PAYMENTS},
    },
    "required": ["shop_name", "total_amount", "currency", "payment_method"],
    "additionalProperties": False,
}


def receipt(seed: int) -> tuple[Image.Image, dict[str, Any]]:
    """The picture, and the value that `SCHEMA` asks for."""
    chance = random.Random(seed)
    cents = {item: chance.randrange(120, 1900) for item in chance.sample(_ITEMS, 3)}
    truth = {
        "shop_name": chance.choice(_SHOPS),
        "total_amount": sum(cents.values()) / 100,
        "currency": chance.choice(_CURRENCIES),
        "payment_method": chance.choice(_PAYMENTS),
    }
    image = Image.new("RGB", (400, 400), "white")
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(26)
    draw.text((200, 50), str(truth["shop_name"]), "black", ImageFont.load_default(36), anchor="mm")
    lines = [(item, f"{price / 100:.2f}") for item, price in cents.items()]
    lines += [("TOTAL", f"{truth['total_amount']:.2f} {truth['currency']}"), ("Paid by", str(truth["payment_method"]))]
    for top, (name, figure) in zip((110, 150, 190, 265, 320), lines, strict=True):
        draw.text((36, top), name, "black", font)
        draw.text((364, top), figure, "black", font, anchor="ra")
    draw.line((36, 245, 364, 245), "black", 2)
    draw.rectangle((0, 0, 399, 399), outline="lightgrey")
    return image, truth


def saved(image: Image.Image, kind: str = "PNG", **options: Any) -> bytes:
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def data_url(data: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(data).decode()}"


def image_part(image: Image.Image) -> dict[str, Any]:
    return {"type": "image_url", "image_url": {"url": data_url(saved(image))}}
