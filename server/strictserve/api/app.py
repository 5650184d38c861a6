"""Puts the routes together."""

import importlib
import pkgutil
from importlib.metadata import version

from fastapi import FastAPI

from strictserve.api import errors, routes
from strictserve.api.intake import MAX_BODY_BYTES_WITH_IMAGES
from strictserve.api.services import Services


def build_app(services: Services) -> FastAPI:
    app = FastAPI(title="strictserve", version=version("strictserve"), docs_url=None, redoc_url=None)
    app.state.behind_router = services.settings.behind_router
    if services.engine.images.max_images:
        app.state.max_body_bytes = MAX_BODY_BYTES_WITH_IMAGES
    for kind in errors.HANDLED:
        app.add_exception_handler(kind, errors.respond_to_failure)
    for module in pkgutil.iter_modules(routes.__path__):
        app.include_router(importlib.import_module(f"{routes.__name__}.{module.name}").routes(services))
    return app
