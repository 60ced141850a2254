"""Each model's settings, and what has been learned of its chat template."""

from collections import OrderedDict
from collections.abc import Mapping

from sidecar.config import Model
from sidecar.stream.think_tags import Thinking

_CONFIGURED = {"preopened": Thinking.PREOPENED, "none": Thinking.NONE}
_ModelOnRoute = tuple[str | None, str]


class Models:
    def __init__(self, settings: Mapping[str, Model], max_learned: int) -> None:
        self._settings = settings
        self._default = settings.get("*", Model())
        self._max_learned = max_learned
        # By route too: a raw completion does not go through the template that a chat does.
        self._preopened: OrderedDict[_ModelOnRoute, None] = OrderedDict()
        # Until this is set, every model has the default settings.
        self.any_differs = bool(settings)

    def settings(self, model: str | None) -> Model:
        return self._settings.get(model or "*", self._default)

    def thinking(self, model: str | None, route: str) -> Thinking:
        learned = Thinking.LEARNED_PREOPENED if (model, route) in self._preopened else Thinking.AUTO
        return _CONFIGURED.get(self.settings(model).reasoning, learned)

    def learn(self, model: str | None, route: str, *, preopened: bool) -> None:
        self._preopened.pop((model, route), None)
        if preopened:
            self._preopened[model, route], self.any_differs = None, True
            if len(self._preopened) > self._max_learned:
                self._preopened.popitem(last=False)
