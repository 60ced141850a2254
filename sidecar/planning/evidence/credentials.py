"""Spots a credential in a command or a file that is about to be copied into a package.

It knows only the usual forms. A value that starts with `$` is a variable, which is the remedy.
"""

import re

_VALUE = r"""["']?(?![$`<{/~.])[^\s"'&$]"""
_FORMS = {
    "a password in a URL": rf"://[^\s/:@]{{0,200}}:{_VALUE}[^\s/@]{{0,200}}@",
    "an authorization header": rf"\b(?:bearer|authorization:\s*basic|api-key:)\s+{_VALUE}{{6}}",
    "a key or a password": (
        rf"(?:(?:api[-_]?key|(?<![a-z])token|secret|password)=|--(?:api-key|token|password)\s+)"
        rf"{_VALUE}{{4}}|\bcurl\b.{{0,200}}\s(?:-u|--user)\s+[^\s:]+:{_VALUE}"
    ),
    "a private key": r"-----BEGIN [A-Z ]*PRIVATE KEY-----",
}
# Servers that check no key are given ones like "x" or "EMPTY", which any text may hold.
_SHORTEST_KEY = 8


def credential_in(text: str, api_key: str | None) -> str | None:
    """What kind it is, in words that give none of it away."""
    if api_key and len(api_key) >= _SHORTEST_KEY and api_key in text:
        return "the target's API key"
    return next((kind for kind, form in _FORMS.items() if re.search(form, text, re.I)), None)
