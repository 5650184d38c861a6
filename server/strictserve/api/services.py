"""What the routes share: the generator, and the features that they choose among."""

import asyncio
from typing import TYPE_CHECKING

from strictserve.api.storage import Storage
from strictserve.chat.renderer import Renderer
from strictserve.core.errors import ApiError
from strictserve.core.generation import Outputs
from strictserve.core.settings import Settings
from strictserve.features.examples.store import ExampleStore
from strictserve.features.report.checker import Checker
from strictserve.features.scoring.service import Scoring
from strictserve.features.upstream.service import Upstream
from strictserve.serving.generator import GenerationRequest, Generator
from strictserve.serving.image_loader import ImageLoader
from strictserve.workers.pools import Workers

if TYPE_CHECKING:
    from strictserve.engine.client import Engine


class Services:
    def __init__(self, engine: "Engine", settings: Settings) -> None:
        self.engine = engine
        self.settings = settings
        self.storage = Storage(settings)
        self.renderer = Renderer(
            engine.tokenizer,
            engine.context_tokens,
            settings.chat_template,
            settings.reasoning_parser,
            engine.vocabulary,
            engine.images.attach,
        )
        self.workers = Workers(engine.vocabulary)
        self.images = ImageLoader(self.workers.bulk, engine.images.max_images, engine.media_domains)
        self.generator = Generator(engine, self.workers, settings.grammar_cache_bytes)
        self.scoring = Scoring(self.generator, self.renderer)
        self.examples = ExampleStore(self.workers)
        self.checker = Checker(self.workers.grammar)
        self.upstream = Upstream(self.generator, self.renderer, settings.upstream) if settings.upstream else None

    def generate(self, request: GenerationRequest, score_fields: bool) -> Outputs:
        is_scored = request.calibration.score_fields if request.calibration else score_fields
        return self.scoring.generate(request) if is_scored else self.generator.generate(request)

    def require_model(self, name: str | None) -> str:
        """The local model's name, as a reply gives it."""
        names = self.engine.model_names
        if name is not None and name not in names:
            if self.upstream and name == self.upstream.model:
                message = f"The upstream model {name!r} is served at /v1/chat/completions only."
                raise ApiError(message, param="model", code="unsupported_parameter")
            message = f"The model {name!r} does not exist. This server has {', '.join(map(repr, names))}."
            raise ApiError(message, param="model", code="model_not_found", status=404)
        return name or names[0]

    async def close(self) -> None:
        parts = (self.workers, self.images, self.upstream)
        await asyncio.gather(*(part.close() for part in parts if part))
