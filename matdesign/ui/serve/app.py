"""The HTTP routes of `matdesign serve`, and the checks that reject other sites and other machines."""

import socket
from collections.abc import Awaitable, Callable
from importlib import resources
from threading import Lock
from typing import TypeVar

import uvicorn
from pydantic import BaseModel, ValidationError
from pydantic_core import to_json
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from matdesign.errors import MatdesignError
from matdesign.ui.serve.fields import FieldError
from matdesign.ui.serve.handlers import MixRequest, PasteRequest, PinnedMixesRequest, RequestHandlers

LOOPBACK_HOST = "127.0.0.1"
DEFAULT_PORT = 8765
MAX_BODY_BYTES = 1_000_000
JSON_TYPE = "application/json"
STATIC_FILES = {"/": ("page.html", "text/html"), "/page.css": ("page.css", "text/css")} | {
    f"/{name}.js": (f"{name}.js", "text/javascript") for name in ("page", "fields", "results", "curves", "elements")
}
RESPONSE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}

RequestT = TypeVar("RequestT", bound=BaseModel)
Endpoint = Callable[[Request], Awaitable[Response]]


def _build_error_response(status: int, message: str, fields: dict[str, str] | None = None) -> Response:
    return JSONResponse({"error": message, "fields": fields or {}}, status, RESPONSE_HEADERS)


def _create_endpoint(handler: Callable[[Request, bytes], object], lock: Lock, media_type: str = JSON_TYPE) -> Endpoint:
    """Return an endpoint that runs `handler` under `lock`. Another origin gets status 403, and invalid input 400."""

    def run_handler_with_lock(request: Request, body: bytes) -> bytes:
        with lock:  # a model caches intermediate results, and is not thread-safe
            result = handler(request, body)
        return result if isinstance(result, bytes) else to_json(result)

    async def handle_request(request: Request) -> Response:
        if request.headers.get("origin") not in (None, f"http://{request.headers['host']}"):
            return _build_error_response(403, "Only this server's own page may ask it.")
        try:
            content = await run_in_threadpool(run_handler_with_lock, request, await request.body())
            return Response(content, 200, RESPONSE_HEADERS, media_type)
        except ValidationError as error:
            first_error = error.errors(include_input=False)[0]
            location = " ".join(map(str, first_error["loc"])) or "The request"
            return _build_error_response(400, f"{location}: {first_error['msg']}.")
        except MatdesignError as error:
            return _build_error_response(400, str(error), error.field_errors if isinstance(error, FieldError) else None)

    return handle_request


def _create_app(handlers: RequestHandlers) -> Starlette:
    """Return the Starlette app with the web page's static files and JSON endpoints, for localhost only."""
    lock = Lock()

    def create_static_route(path: str, name: str, media_type: str) -> Route:
        content = (resources.files("matdesign.ui.serve") / "page" / name).read_bytes()
        return Route(path, _create_endpoint(lambda request, body: content, Lock(), media_type))

    def create_post_route(
        path: str, request_type: type[RequestT], handler: Callable[[RequestT], object], media_type: str = JSON_TYPE
    ) -> Route:
        endpoint = _create_endpoint(lambda _, body: handler(request_type.model_validate_json(body)), lock, media_type)
        return Route(path, endpoint, methods=["POST"])

    def handle_predict_request(request: Request, body: bytes) -> object:
        return handlers.handle_predict(body, request.query_params.get("model"))

    routes = [
        *(create_static_route(path, *file_info) for path, file_info in STATIC_FILES.items()),
        Route("/predict", _create_endpoint(handle_predict_request, lock), methods=["POST"]),
        Route("/setup", _create_endpoint(lambda request, body: handlers.handle_setup(), lock)),
        create_post_route("/view", MixRequest, handlers.handle_view),
        create_post_route("/balance", MixRequest, handlers.handle_balance),
        create_post_route("/best", MixRequest, handlers.handle_best),
        create_post_route("/paste", PasteRequest, handlers.handle_paste),
        create_post_route("/pinned", PinnedMixesRequest, handlers.handle_pinned),
        create_post_route("/sheets", PinnedMixesRequest, handlers.handle_sheets, "application/octet-stream"),
    ]
    host_check = Middleware(TrustedHostMiddleware, allowed_hosts=[LOOPBACK_HOST, "localhost"], www_redirect=False)
    return Starlette(routes=routes, middleware=[host_check], max_body_size=MAX_BODY_BYTES)


def open_listener(port: int | None) -> socket.socket:
    """Listen on `port` of the loopback interface. For None, use `DEFAULT_PORT` if it is free, else any free port."""
    for candidate_port in (DEFAULT_PORT, 0) if port is None else (port,):
        try:
            listener = socket.create_server((LOOPBACK_HOST, candidate_port))
        except OSError as error:
            cause = error.strerror
        else:
            # Otherwise each small response waits 40 ms for the previous one to be acknowledged.
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return listener
    raise MatdesignError(f"Cannot listen on port {port}: {str(cause).partition(' (')[0]}. Choose another with --port.")


def create_server(handlers: RequestHandlers) -> uvicorn.Server:
    """Return the uvicorn server for `handlers`. It listens only when run with a socket from `open_listener`."""
    config = uvicorn.Config(
        _create_app(handlers), ws="none", lifespan="off", log_level="error", proxy_headers=False, server_header=False
    )
    return uvicorn.Server(config)
