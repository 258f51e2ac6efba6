"""Error responses in the format of the OpenAI API."""

import math
from typing import Self

from starlette.responses import Response

from pi import ModelError
from pi.utils import encode_json, redact_secrets, strip_url_credentials

_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_UPSTREAM_ERRORS = {
    "auth": (401, "upstream_authentication_error"),
    "quota": (429, "insufficient_quota"),
    "overflow": (400, "context_length_exceeded"),
    "transient": (502, "upstream_unavailable"),
    "fatal": (502, "upstream_error"),
}
"""For each `ModelError.kind`: the status to use if the provider sent none, and the error code."""


class ApiError(Exception):
    """An HTTP error response, with secrets redacted from `message`. `param` names the invalid request field."""

    def __init__(
        self, status: int, code: str, message: str, *, param: str | None = None, is_retryable: bool = False
    ) -> None:
        super().__init__(message)
        self.status = status
        self.headers = {"x-should-retry": "true" if is_retryable else "false"}
        error_type = _ERROR_TYPES.get(status, "server_error" if status >= 500 else "invalid_request_error")
        message = redact_secrets(strip_url_credentials(message), named=False)
        self.body = encode_json({"error": {"message": message, "type": error_type, "param": param, "code": code}})

    @classmethod
    def from_model_error(cls, failure: ModelError) -> Self:
        status, code = _UPSTREAM_ERRORS[failure.kind]
        if failure.status and 400 <= failure.status < 600:
            status = failure.status
        error = cls(status, code, str(failure), is_retryable=failure.kind == "transient")
        if failure.retry_after is not None and math.isfinite(failure.retry_after):
            error.headers["retry-after"] = str(math.ceil(failure.retry_after))
        return error

    @property
    def response(self) -> Response:
        return Response(self.body, self.status, self.headers, "application/json")


def create_invalid_value_error(param: str | None, message: str) -> ApiError:
    return ApiError(400, "invalid_value", message, param=param)


def create_unsupported_value_error(param: str, message: str) -> ApiError:
    return ApiError(400, "unsupported_value", message, param=param)
