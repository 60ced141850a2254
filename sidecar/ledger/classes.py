"""Chooses a request's class: its team's or the first rule's, then its header's if it may."""

import hmac
import math
from collections.abc import Mapping

from sidecar.config import ClassRule, Config
from sidecar.ledger.hints import Hints
from sidecar.ledger.lineage import credential_of
from sidecar.ledger.teams import credential_digest
from sidecar.stream.ask import Ask
from sidecar.stream.routes import glob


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
        digest = credential_digest(credential_of(headers))
        return hmac.compare_digest(digest, self._rule.credential_sha256.lower())


class Classifier:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._classes = config.classes
        self._rules = [_Rule(rule) for rule in config.class_rules]

    def choose(
        self, path: str, ask: Ask, headers: Mapping[str, str], hints: Hints, of_team: str | None
    ) -> str:
        chosen, by_rule = of_team or self._config.default_class, of_team is not None
        for rule in () if by_rule else self._rules:
            if rule.fits(path, ask, headers):
                chosen, by_rule = rule.class_name, True
                break
        if hints.class_name is None or (wanted := hints.class_name.lower()) == chosen:
            return chosen
        if wanted not in self._classes:
            hints.warnings.append(f"X-Sidecar-Class ignored: use {', '.join(self._classes)}")
            return chosen
        if hints.trusted:
            return wanted
        settings = self._classes[chosen]
        bound = by_rule or settings.max_slots is not None or settings.spare_only
        if self._classes[wanted].priority > settings.priority:
            forbidden = f"raise a class above {chosen}"
        elif bound and not self._is_lower_and_as_limited(wanted, chosen):
            forbidden = f"leave {chosen} for a class that is not lower, or is less limited"
        else:
            hints.left_class = chosen if bound else None
            return wanted
        hints.warnings.append(f"X-Sidecar-Class ignored: only a trusted proxy can {forbidden}")
        return chosen

    def _is_lower_and_as_limited(self, wanted: str, chosen: str) -> bool:
        """A stopping rule needs no check: one that stops a class stops all those below it."""
        new, old = self._classes[wanted], self._classes[chosen]
        admission, overflow = self._config.admission, self._config.overflow
        may_leave = overflow.data_boundary.classes if overflow else ()
        goes_sooner = admission.due_within(new) < admission.due_within(old)
        return (
            new.priority < old.priority
            and (new.max_slots or math.inf) <= (old.max_slots or math.inf)
            and new.spare_only >= old.spare_only
            and new.reserved_slots <= old.reserved_slots
            and (chosen in may_leave or wanted not in may_leave)
            and not (admission.policy == "deadline" and goes_sooner)
        )
