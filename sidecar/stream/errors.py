"""Whose fault an engine's error is. The error's text is read here and goes no further."""

import re
from typing import Any, NamedTuple

from sidecar.record import Cause, Outcome


class Failure(NamedTuple):
    outcome: Outcome
    cause: Cause


ENGINE_ABORT = Failure(Outcome.UPSTREAM_ERROR, Cause.ENGINE_ABORT)

_QUEUE_FULL = re.compile(
    r"queue|\bbusy\b|overload|backlog|pending requests|too many requests"
    r"|higher priority|waiting timeout",  # SGLang sheds from its queue in these two ways too.
    re.I,
)
_LOADING = re.compile(r"loading model|model is (?:still |currently )?loading", re.I)
# Anthropic, TGI and the Responses API name an error where others give its status.
_STATUS_OF_NAME = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "context_length_exceeded": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "validation": 422,
    "template_error": 422,
    "missing_template_variable": 422,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "overloaded": 529,
    "overloaded_error": 529,
}
# TGI's OpenAI routes say 422 whatever happened, so only the start of the text tells.
_STATUS_OF_TGI_TEXT = {
    "Model is overloaded": 529,
    "Input validation error": 422,
    "Template error": 422,
    "Missing template": 422,
}


def failure_of_status(status: int, text: str, otherwise: Cause = Cause.ERROR_STATUS) -> Failure:
    if status == 429:
        full = _QUEUE_FULL.search(text) and "too many requests" not in text.lower()
        return Failure(Outcome.REJECTED, Cause.ENGINE_QUEUE_FULL if full else Cause.RATE_LIMITED)
    if status == 529 or (status == 503 and _QUEUE_FULL.search(text)):
        return Failure(Outcome.REJECTED, Cause.ENGINE_QUEUE_FULL)
    if status == 503 and _LOADING.search(text):
        return Failure(Outcome.UPSTREAM_ERROR, Cause.MODEL_LOADING)
    if 400 <= status < 500 and status not in (408, 424):
        return Failure(Outcome.CLIENT_ERROR, Cause.BAD_REQUEST)
    return Failure(Outcome.UPSTREAM_ERROR, otherwise)


def failure_of_event(error: Any, otherwise: Cause = Cause.ERROR_EVENT) -> Failure:
    """An error inside a 200: text, an object, or an object that wraps either under `error`."""
    if not isinstance(error, dict):
        error = {"message": error}
    inner = error.get("error")
    if isinstance(inner, dict):
        error = inner
    text = str(error.get("message") or inner)[:4096]
    return failure_of_status(_status_of(error, text), text, otherwise)


def _status_of(error: dict[str, Any], text: str) -> int:
    if "http_status_code" in error:
        return next((s for start, s in _STATUS_OF_TGI_TEXT.items() if text.startswith(start)), 500)
    for key in ("code", "status_code"):
        if re.fullmatch(r"[45]\d\d", code := str(error.get(key))):
            return int(code)
    names = (str(error.get(key)) for key in ("code", "error_type", "type"))
    return next((_STATUS_OF_NAME[name] for name in names if name in _STATUS_OF_NAME), 500)
