"""The playground's page and its files. The page calls the same routes as any other client."""

from importlib.resources import files
from pathlib import PurePath

from fastapi import APIRouter, HTTPException, Response

from strictserve.api.services import Services

# Not left to `mimetypes`, which reads the system's tables: a browser runs no module whose type is wrong.
_MEDIA_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


def routes(services: Services) -> APIRouter:
    router = APIRouter(include_in_schema=False)
    folder = files("strictserve.api") / "playground"
    assets = {file.name: file.read_bytes() for file in folder.iterdir() if PurePath(file.name).suffix in _MEDIA_TYPES}
    jumps = "on" if services.engine.jumps_forward else "off"
    page = (folder / "index.html").read_text(encoding="utf-8").replace("{{jump_forward}}", jumps)
    page = page.replace("{{sees_images}}", "yes" if services.engine.images.max_images else "no")

    @router.api_route("/", methods=["GET", "HEAD"])
    async def show_page() -> Response:
        return Response(page, media_type="text/html", headers=_HEADERS)

    @router.api_route("/playground/{name}", methods=["GET", "HEAD"])
    async def send_asset(name: str) -> Response:
        if name not in assets:
            raise HTTPException(404)
        return Response(assets[name], media_type=_MEDIA_TYPES[PurePath(name).suffix], headers=_HEADERS)

    return router
