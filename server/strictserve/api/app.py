"""Puts the routes together."""

import importlib
import pkgutil
from importlib.metadata import version

from fastapi import FastAPI

from strictserve.api import errors as failures
from strictserve.api import routes
from strictserve.serving.generator import Service


def build_app(service: Service) -> FastAPI:
    app = FastAPI(title="strictserve", version=version("strictserve"), docs_url=None, redoc_url=None)
    for kind in failures.HANDLED:
        app.add_exception_handler(kind, failures.respond_to_failure)
    for module in pkgutil.iter_modules(routes.__path__):
        app.include_router(importlib.import_module(f"{routes.__name__}.{module.name}").routes(service))
    return app
