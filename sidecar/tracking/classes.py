"""Chooses a request's class: the first rule that fits, then the caller's header if it may."""

import hashlib
import hmac
from collections.abc import Mapping

from sidecar.config import ClassRule, Config
from sidecar.stream.ask import Ask
from sidecar.stream.routes import glob
from sidecar.tracking.hints import Hints, credential_of


class _Rule:
    def __init__(self, rule: ClassRule) -> None:
        self.class_name = rule.class_name
        self._rule = rule
        self._route = glob(rule.route or "*")
        self._model = glob(rule.model or "*")
        self._headers = {name.lower(): glob(pattern) for name, pattern in rule.headers.items()}

    def fits(self, path: str, ask: Ask, headers: Mapping[str, str]) -> bool:
        rule, size = self._rule, ask.input_estimate or 0
        return bool(
            self._route.match(path)
            and self._model.match(ask.model or "")
            and rule.stream in (None, ask.stream)
            and (rule.min_input_tokens or 0) <= size <= (rule.max_input_tokens or size)
            and all(name in headers and p.match(headers[name]) for name, p in self._headers.items())
            and self._credential_fits(headers)
        )

    def _credential_fits(self, headers: Mapping[str, str]) -> bool:
        if self._rule.credential_sha256 is None:
            return True
        digest = hashlib.sha256(credential_of(headers).encode(errors="replace")).hexdigest()
        return hmac.compare_digest(digest, self._rule.credential_sha256.lower())


class Classifier:
    def __init__(self, config: Config) -> None:
        self._classes = config.classes
        self._default = config.default_class
        self._rules = [_Rule(rule) for rule in config.class_rules]

    def choose(self, path: str, ask: Ask, headers: Mapping[str, str], hints: Hints) -> str:
        chosen = self._default
        for rule in self._rules:
            if rule.fits(path, ask, headers):
                chosen = rule.class_name
                break
        if hints.class_name is None:
            return chosen
        wanted = hints.class_name.lower()
        if wanted not in self._classes:
            hints.warnings.append(f"X-Sidecar-Class ignored: use {', '.join(self._classes)}")
        elif hints.trusted or self._classes[wanted].priority <= self._classes[chosen].priority:
            return wanted
        else:
            hints.warnings.append(
                f"X-Sidecar-Class ignored: only a trusted proxy can raise a class above {chosen}"
            )
        return chosen
