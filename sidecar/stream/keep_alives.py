"""What servers and gateways send only to keep a connection open. It is not the engine's output."""

import re
from typing import Any

_WORD = re.compile(r"(?:\w+[-.])?(?:ping|keep[-_ ]?alive|heartbeat)", re.I)
_RULE = "━─═—-=_ \n"
_LOADING = "llama-swap loading model"


def names_keep_alive(name: object) -> bool:
    return isinstance(name, str) and len(name) < 40 and _WORD.fullmatch(name) is not None


def is_keep_alive(name: bytes, document: Any) -> bool:
    """`name` is the event's, and `document` its data as JSON or as text."""
    if not document or (name and names_keep_alive(name.decode("latin-1"))):
        return True
    if isinstance(document, dict):
        labels = [document.get("type"), document.get("event"), document.get("object")]
        return any(label and names_keep_alive(label) for label in (*labels, next(iter(document))))
    text = document.strip("[]: \n") if isinstance(document, str) else None
    return text == "" or names_keep_alive(text)


class LoadingNotice:
    """llama-swap writes a rule, a heading and remarks as reasoning while it loads a model."""

    __slots__ = ("_began_at", "_heading", "seconds")

    def __init__(self) -> None:
        self._began_at: float | None = None
        self._heading = ""
        # How long it has gone on, once its heading is whole.
        self.seconds: float | None = None

    def continues_with(self, text: str, now: float) -> bool:
        if self._began_at is None:
            if text.isspace():
                return False
            self._began_at = now
        self._heading = (self._heading + text).lstrip(_RULE)[: len(_LOADING)]
        if self._heading == _LOADING:
            self.seconds = now - self._began_at
        return _LOADING.startswith(self._heading)
