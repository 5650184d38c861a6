"""Has the model's own processor prepare a prompt's images once, for all the engine requests that share them."""

import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from vllm.exceptions import VLLMClientError
from vllm.inputs import mm_input, tokens_input

from strictserve.core.errors import ApiError
from strictserve.core.generation import Prompt, PromptImage


class ImageProcessor:
    def __init__(self, renderer: Any) -> None:
        self._renderer = renderer
        self._lock = threading.Lock()  # Processors and their cache are not made for threads.
        processor = renderer.mm_processor
        self.max_images: int = processor.info.allowed_mm_limits.get("image", 0) if processor else 0

    def attach(self, prompt: Prompt, pixels: Sequence[Any]) -> Prompt:
        """Takes a prompt with the chat template's placeholders, and puts each image's tokens in their place."""
        stated = {"prompt_token_ids": prompt.tokens, "multi_modal_data": {"image": list(pixels)}}
        try:
            # vLLM's shared cache takes for granted that whatever was processed reaches the engine. Ours may be refused.
            with self._lock:
                processed = self._renderer.process_for_engine(stated, time.time(), skip_mm_cache=True)
        except (ValueError, RuntimeError, VLLMClientError) as error:
            message = f"The model's processor refused the images in {prompt.param}: {error}"
            raise ApiError(message, param=prompt.param, code="invalid_image") from None
        columns = (processed[name]["image"] for name in ("mm_placeholders", "mm_hashes", "mm_kwargs"))
        images = tuple(
            PromptImage(place.offset, place.offset + place.length, digest, (place, tensors))
            for place, digest, tensors in zip(*columns, strict=True)
        )
        return replace(prompt, tokens=processed["prompt_token_ids"], images=images)


def engine_input(prompt: Prompt) -> Any:
    if not prompt.images:
        return tokens_input(prompt.tokens, cache_salt=prompt.cache_salt)
    return mm_input(
        prompt.tokens,
        mm_kwargs={"image": [image.features[1] for image in prompt.images]},
        mm_hashes={"image": [image.digest for image in prompt.images]},
        mm_placeholders={"image": [image.features[0] for image in prompt.images]},
        cache_salt=prompt.cache_salt,
    )
