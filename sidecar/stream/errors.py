"""Whose fault an engine's error is. The error's text is read here and goes no further."""

import re
from typing import Any, NamedTuple

from sidecar.record import Cause, Outcome
from sidecar.stream.ask import dig
from sidecar.stream.json_text import json_or_text


class Failure(NamedTuple):
    outcome: Outcome
    cause: Cause


ENGINE_ABORT = Failure(Outcome.UPSTREAM_ERROR, Cause.ENGINE_ABORT)

_TEXT_CHARACTERS = 4096
_QUEUE_FULL = re.compile(
    r"queue|\bbusy\b|overload|backlog|pending requests|too many requests|no slot available"
    r"|higher priority|waiting timeout",  # SGLang sheds from its queue in these two ways too.
    re.I,
)
_LOADING = re.compile(r"loading model|model is (?:still |currently )?loading", re.I)
_TOO_LONG = re.compile(
    r"exceed_context_size_error|context_length_exceeded|ContextWindowExceeded"
    r"|maximum context length|exceeds the (?:available )?context (?:size|length|window)"
    r"|longer than the (?:model's context length|maximum model length)|(?:prompt|input) is too long"
    r"|too large to process|exceeds the maximum number of tokens|context length of only",
    re.I,
)
_SUCCESS = ("ok", "success")
# Under a 500, only these are believed. A gateway's own 401 or 404 is not the caller's fault.
_BELIEVED_UNDER_500 = frozenset({400, 413, 422, 429, 529})
# Anthropic, TGI and the Responses API name an error where others give its status.
_STATUS_OF_NAME = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "context_length_exceeded": 400,
    "exceed_context_size_error": 400,
    "BadRequestError": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "validation": 422,
    "validation_error": 422,
    "template_error": 422,
    "missing_template_variable": 422,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "insufficient_quota": 429,
    "server_is_overloaded": 529,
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


def failure_of_status(status: int, text: str) -> Failure:
    """A status other than 2xx, with the start of its body."""
    if 300 <= status < 400:
        return Failure(Outcome.CLIENT_ERROR, Cause.REDIRECTED)
    if status > 500 and _TOO_LONG.search(text):  # A gateway's status, around the engine's error.
        status = 400
    elif status == 500:
        status = _status_under_500(
            _status_of(*_unwrap(json_or_text(text.encode(errors="replace"))))
        )
    return _failure(status, text, Cause.ERROR_STATUS)


def is_bare_error(document: Any) -> bool:
    """Whether an event with no output is an error that is not under the key `error`."""
    if not isinstance(document, dict):
        return False
    return bool(
        document.get("error_type")
        or document.get("error_message")
        or "error" in (document.get("object"), document.get("type"))
        or (document.get("detail") and len(document) == 1)
        or document.get("errors")
        or dig(document, "base_resp", "status_code")  # MiniMax, where 0 is success.
        or ((document.get("message") or document.get("msg")) and _has_error_code(document))
    )


def _has_error_code(document: dict[str, Any]) -> bool:
    name = document.get("code")
    is_named = isinstance(name, str) and name[:1].isalpha() and name.lower() not in _SUCCESS
    return is_named or _code_of(document) is not None


def _status_under_500(status: int | None) -> int:
    return status if status is not None and status in _BELIEVED_UNDER_500 else 500


def _failure(status: int, text: str, otherwise: Cause) -> Failure:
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
    error, text = _unwrap(error)
    return _failure(_status_of(error, text), text, otherwise)


def _unwrap(error: Any) -> tuple[dict[str, Any], str]:
    if isinstance(error, list) and error:  # Gemini puts its error in a list.
        error = error[0]
    if not isinstance(error, dict):
        error = {"message": error}
    inner = error.get("error")
    if isinstance(inner, dict):
        error = inner
    text = str(error.get("message") or error.get("error_message") or error.get("detail") or inner)
    # A gateway passes the engine's own error on as text.
    if text[:1] == "{" and len(text) <= _TEXT_CHARACTERS and _code_of(error) in (None, 500):
        quoted = json_or_text(text.encode(errors="replace"))
        if isinstance(quoted, dict):
            inner = quoted.get("error")
            error = error | (inner if isinstance(inner, dict) else quoted)
    return error, text[:_TEXT_CHARACTERS]


def _code_of(error: dict[str, Any]) -> int | None:
    keys = ("code", "status_code", "statusCode", "status")
    codes = (str(error[key]) for key in keys if key in error)
    return next((int(code) for code in codes if re.fullmatch(r"[45][0-9][0-9]", code)), None)


def _status_of(error: dict[str, Any], text: str) -> int:
    if "http_status_code" in error:
        return next((s for start, s in _STATUS_OF_TGI_TEXT.items() if text.startswith(start)), 500)
    code = _code_of(error)
    if code is not None and code != 500:
        return code
    names = (str(error.get(key)) for key in ("code", "error_type", "type"))
    named = next((_STATUS_OF_NAME[name] for name in names if name in _STATUS_OF_NAME), None)
    if _TOO_LONG.search(text):
        return 400
    return _status_under_500(named) if code else named or 500
