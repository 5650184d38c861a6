"""Decodes an image file to upright RGB pixels, in a bulk worker."""

import io
import math

from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError
from pillow_heif import register_heif_opener

from strictserve.core.limits import MAX_IMAGE_PIXELS

# Pillow reads dozens more, some of them by running other programs.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP", "HEIF", "AVIF")
# A phone adds a depth map or a preview as a further frame.
_ONE_PICTURE = ("MPO", "HEIF")


class BadImage(Exception):
    """The message completes "the image ..."."""


class ImageDecoder:
    def __init__(self) -> None:
        register_heif_opener()
        Image.MAX_IMAGE_PIXELS = None  # Our own limit is checked below, with a clearer message.

    def __call__(self, data: bytes, max_pixels: int) -> Image.Image:
        """An image of more than `max_pixels` is scaled down to them."""
        try:
            image = Image.open(io.BytesIO(data), formats=FORMATS)
            _require_within_limits(image)
            scale = min(1, math.sqrt(max_pixels / (image.width * image.height)))
            size = max(1, int(image.width * scale)), max(1, int(image.height * scale))
            image.draft(None, size)  # A JPEG is then decoded at a fraction of its size.
            orientation = image.getexif()
            pixels = _as_rgb(image)
            pixels.thumbnail(size)
            pixels.info = {"exif": orientation.tobytes()}
            upright = ImageOps.exif_transpose(pixels)
        except UnidentifiedImageError:
            kind = "a PDF" if data.startswith(b"%PDF") else "not a picture that can be read"
            raise BadImage(f"is {kind}. Send one of {', '.join(FORMATS)}") from None
        except (OSError, ValueError, SyntaxError, EOFError, ImageCms.PyCMSError) as error:
            raise BadImage(f"is damaged or cut short: {error}") from None
        upright.info = {}
        return upright


def _require_within_limits(image: Image.Image) -> None:
    """From the header alone."""
    if image.width * image.height > MAX_IMAGE_PIXELS:
        raise BadImage(f"is {image.width} by {image.height} pixels, and the limit is {MAX_IMAGE_PIXELS:,} in all")
    if getattr(image, "is_animated", False) and image.format not in _ONE_PICTURE:
        raise BadImage("has several pages or frames. Send each as an image of its own")


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        converted = ImageCms.profileToProfile(
            image, io.BytesIO(profile), ImageCms.createProfile("sRGB"), outputMode="RGB"
        )
        assert converted
        return converted
    if image.mode.startswith("I"):  # A scanner's 16 bits of grey, which `convert` would clip.
        image = image.convert("I").point(lambda level: level / 257)
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
    return image.convert("RGB")
