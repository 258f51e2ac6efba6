"""The ASGI application: routes and exception handlers."""

from collections.abc import Sequence

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from pi import PiError
from pi.utils import describe_error
from pi_gateway.chat import ChatEndpoint
from pi_gateway.errors import ApiError
from pi_gateway.model_catalog import ServedModelCatalog


def create_app(catalog: ServedModelCatalog, chat_endpoint: ChatEndpoint, middleware: Sequence[Middleware]) -> Starlette:
    async def get_health(request: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def list_models(request: Request) -> Response:
        return JSONResponse({"object": "list", "data": await catalog.list_models()})

    return Starlette(
        routes=[
            Route("/healthz", get_health),
            Route("/v1/models", list_models),
            Route("/v1/chat/completions", chat_endpoint, methods=["POST"]),
        ],
        middleware=middleware,
        exception_handlers=dict.fromkeys((ApiError, HTTPException, PiError, Exception), _handle_exception),
    )


async def _handle_exception(request: Request, error: Exception) -> Response:
    if isinstance(error, ApiError):
        return error.response
    if isinstance(error, HTTPException):
        hint = "The gateway serves GET /v1/models, POST /v1/chat/completions and GET /healthz."
        api_error = ApiError(error.status_code, "unknown_url", f"{error.detail}. {hint}")
        api_error.headers |= error.headers or {}
        return api_error.response
    code = "configuration_error" if isinstance(error, PiError) else "internal_error"
    return ApiError(500, code, describe_error(error)).response
