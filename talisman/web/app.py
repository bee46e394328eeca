"""The page's routes."""

from pathlib import Path
from typing import Annotated

from fastapi import FastAPI, HTTPException, Query, Request, Response
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.concurrency import run_in_threadpool

from talisman.annotations.export_record import ExportRecord
from talisman.media.drawing import encoded, plain_copy
from talisman.media.images import UnreadableImageError, load_image
from talisman.media.scan import MAX_IMAGE_BYTES
from talisman.support.errors import TalismanError
from talisman.web.cards import Row
from talisman.web.exploring import Exploring
from talisman.web.guard import Guard
from talisman.web.messages import Answering, Boxing, Chosen, Exporting, Looking, Naming
from talisman.web.reviewing import Reviewing

_STATIC = Path(__file__).with_name("static")


def build_app(session: Exploring | Reviewing) -> FastAPI:
    """The page, its images and its API, behind the guard."""
    app = FastAPI(openapi_url=None)  # its documentation pages would load from a CDN
    app.add_middleware(Guard)
    app.mount("/static", StaticFiles(directory=_STATIC))

    @app.exception_handler(TalismanError)
    @app.exception_handler(OSError)
    def explain(_: Request, error: Exception) -> Response:
        return JSONResponse({"error": str(error)}, 400 if isinstance(error, TalismanError) else 500)

    @app.get("/")
    def page() -> Response:
        return FileResponse(_STATIC / "index.html")

    @app.get("/images/{image_id}")
    def image(image_id: str, side: Annotated[int, Query(ge=16, le=4096)] = 1280) -> Response:
        try:
            if found := session.image(image_id):
                lasting = {
                    "Cache-Control": "private, max-age=86400, immutable"
                }  # an id is a hash of the content
                return Response(_jpeg(found, side), media_type="image/jpeg", headers=lasting)
        except UnreadableImageError as error:
            raise HTTPException(404, str(error)) from error
        raise HTTPException(404, "No image has that id.")

    @app.get("/api/state")
    def state(scope: str | None = None) -> Response:
        return JSONResponse(session.state(scope))

    @app.post("/api/cards")
    def cards(looking: Looking) -> Response:
        return JSONResponse(session.cards(looking))

    @app.post("/api/answer")
    def answer(said: Answering) -> Row:
        session.answer(said)
        return {}

    @app.post("/api/undo")
    def undo() -> Row:
        return session.undo()

    @app.get("/api/classes")
    def classes() -> Row:
        return session.classes()

    @app.post("/api/export")
    def export(asked: Exporting) -> Row:
        if asked.classes is not None:
            ExportRecord(session.root).set_classes(asked.classes.split(","))
        return session.export(asked.format, asked.scope)._asdict()

    @app.post("/api/save-query")
    def save_query() -> Row:
        return {"folder": session.save_query()}

    if isinstance(session, Exploring):
        _add_search_routes(app, session)
    return app


def _add_search_routes(app: FastAPI, session: Exploring) -> None:
    @app.post("/api/outline")
    def outline(chosen: Chosen) -> Row:
        return session.outline(chosen.id)

    @app.post("/api/targets")
    def name(naming: Naming) -> Row:
        return session.name(naming)

    @app.post("/api/examples")
    def add_example(boxing: Boxing) -> Row:
        return session.add_example(boxing)

    @app.post("/api/remove")
    def remove(chosen: Chosen) -> Row:
        session.remove(chosen.id)
        return {}

    @app.post("/api/pictures")
    async def add_picture(request: Request, name: str) -> Row:
        return await run_in_threadpool(session.add_picture, await _upload(request, name), name)

    @app.post("/api/labels")
    async def load_labels(request: Request, name: str) -> Row:
        return await run_in_threadpool(session.load_labels, await _upload(request, name), name)

    @app.post("/api/retry")
    def retry() -> Row:
        session.pool.start()
        return {}


async def _upload(request: Request, name: str) -> bytes:
    content = bytearray()
    async for part in request.stream():
        content += part
        if len(content) > MAX_IMAGE_BYTES:
            raise TalismanError(f"{name} is larger than {MAX_IMAGE_BYTES // 2**20} MiB. Give it as --query.")
    return bytes(content)


def _jpeg(image: Row, side: int) -> bytes:
    if max(image["width"], image["height"]) <= side:
        return plain_copy(image["path"])
    picture = load_image(image["path"], side)[0]
    picture.thumbnail((side, side))
    return encoded(picture, quality=85)
