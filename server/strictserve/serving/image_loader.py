"""Gets the pixels of a request's images, from `data:` URLs and from the hosts that the operator allows."""

import asyncio
import binascii
from collections.abc import Sequence
from dataclasses import replace

import httpx

from strictserve.core.errors import ApiError
from strictserve.core.generation import ImagePart, Message
from strictserve.core.limits import MAX_IMAGE_BYTES, MAX_IMAGES
from strictserve.core.tasks import all_or_none
from strictserve.workers.decoding import BadImage, ImageDecoder
from strictserve.workers.pool import Crash, Overrun, WorkerPool

FETCH_SECONDS = 15
_MAX_REDIRECTS = 5
# No model's processor keeps more pixels of one image. The limit on all images together bounds a request's memory.
_KEPT_PIXELS = 4096 * 4096
_KEPT_PIXELS_IN_ALL = 8 * _KEPT_PIXELS


class ImageLoader:
    def __init__(self, pool: WorkerPool, max_images: int, allowed_domains: Sequence[str]) -> None:
        """`max_images` is the model's limit for one prompt, and 0 if it cannot see."""
        self._max_images = min(max_images, MAX_IMAGES)
        self._allowed = {domain.lower() for domain in allowed_domains}
        self._pool = pool
        self._client: httpx.AsyncClient | None = None

    async def load(self, messages: list[Message], in_request: int = 0) -> list[Message]:
        """The messages, with the pixels of their images. `in_request` counts those of its other prompts too."""
        parts: list[ImagePart] = [part for message in messages for part in message.get("images", ())]
        if not parts:
            return messages
        self._require_room(parts)
        max_pixels = min(_KEPT_PIXELS, _KEPT_PIXELS_IN_ALL // max(in_request, len(parts)))
        loaded = iter(await all_or_none(self._load(part, max_pixels) for part in parts))
        return [
            {**message, "images": [next(loaded) for _ in message["images"]]} if "images" in message else message
            for message in messages
        ]

    def _require_room(self, parts: Sequence[ImagePart]) -> None:
        if len(parts) > self._max_images:
            param = parts[self._max_images].param
            if not self._max_images:
                message = f"{param} is an image, but this model cannot see: it takes text only."
                raise ApiError(message, param=param, code="invalid_value")
            message = f"A prompt takes at most {self._max_images} images, but this one has {len(parts)}."
            raise ApiError(message, param=param, code="too_many_images")

    async def close(self) -> None:
        if self._client:
            await self._client.aclose()

    async def _load(self, part: ImagePart, max_pixels: int) -> ImagePart:
        try:
            if not part.url:
                raise BadImage("has no URL or data. This server keeps no files, so a file_id will not do")
            is_inline = part.url[:5].lower() == "data:"
            data = await (asyncio.to_thread(_inline_bytes, part.url) if is_inline else self._fetch(part.url))
            return replace(part, url="", pixels=await self._pool.call(ImageDecoder, data, max_pixels))
        except BadImage as error:
            raise ApiError(f"The image at {part.param} {error}.", param=part.param, code="invalid_image") from None
        except Crash:
            raise ApiError(f"The image at {part.param} is damaged.", param=part.param, code="invalid_image") from None
        except Overrun as overrun:
            message = f"Decoding the image at {part.param} {overrun}."
            raise ApiError(message, param=part.param, code="invalid_image") from None

    async def _fetch(self, url: str) -> bytes:
        if not self._allowed:
            raise BadImage("must be a data: URL. This server fetches nothing without --allowed-media-domains")
        self._client = self._client or httpx.AsyncClient(timeout=None, headers={"Accept-Encoding": "identity"})
        try:
            async with asyncio.timeout(FETCH_SECONDS):
                target = httpx.URL(url)
                for _ in range(1 + _MAX_REDIRECTS):
                    self._require_allowed(target)
                    self._client.cookies.clear()  # One caller's fetch must not speak for another's.
                    async with self._client.stream("GET", target) as response:
                        if response.next_request is None:
                            return await _body(response)
                        target = response.next_request.url
        except TimeoutError:
            raise BadImage(f"did not arrive within {FETCH_SECONDS:g} s") from None
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
            raise BadImage(f"could not be fetched: {str(error).rstrip('.') or type(error).__name__}") from None
        raise BadImage(f"is behind more than {_MAX_REDIRECTS} redirects")

    def _require_allowed(self, url: httpx.URL) -> None:
        if url.scheme not in ("http", "https"):
            raise BadImage("must be a data:, http: or https: URL")
        if url.host not in self._allowed:
            raise BadImage(f"is on the host {url.host!r}, which is not among --allowed-media-domains")


def _inline_bytes(url: str) -> bytes:
    header, _, payload = url.partition(",")
    if not header.lower().endswith(";base64"):
        raise BadImage("must be in base64, as in data:image/png;base64,iVBOR...")
    _require_small(len(payload) * 3 // 4 - 2)
    try:
        return binascii.a2b_base64(payload + "==")  # Some clients leave the padding out, or wrap the lines.
    except ValueError:
        raise BadImage("is not valid base64") from None


async def _body(response: httpx.Response) -> bytes:
    if not response.is_success:
        raise BadImage(f"could not be fetched: its host answered {response.status_code}")
    body = bytearray()
    async for chunk in response.aiter_raw():
        body += chunk
        _require_small(len(body))
    return bytes(body)


def _require_small(size: int) -> None:
    if size > MAX_IMAGE_BYTES:
        raise BadImage(f"is larger than {MAX_IMAGE_BYTES >> 20} MiB")
