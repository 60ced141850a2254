"""Each model's settings, and what has been learned of its chat template."""

from collections import OrderedDict
from collections.abc import Mapping

from sidecar.config import Model
from sidecar.stream.reply import Reply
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

    def settings(self, model: str | None) -> Model:
        return self._settings.get(model or "*", self._default)

    def thinking(self, model: str | None, route: str) -> Thinking:
        learned = Thinking.LEARNED_PREOPENED if (model, route) in self._preopened else Thinking.AUTO
        return _CONFIGURED.get(self.settings(model).reasoning, learned)

    def learn(self, reply: Reply, route: str) -> None:
        key = reply.ask.model, route
        for choice in reply.choices.values():
            if choice.preopened:
                self._preopened[key] = None
                if len(self._preopened) > self._max_learned:
                    self._preopened.popitem(last=False)
            elif choice.preopened is False:
                self._preopened.pop(key, None)
