"""Which upstreams serve which model."""

from collections.abc import Mapping, Sequence

from sidecar.config import Upstream
from sidecar.observers import ABSENT, ModelList
from sidecar.record import ollama_name, short_text
from sidecar.scheduling.ticket import Upstreams

ANY_OTHER_MODEL = "*"
# These refuse a name that they do not list. Others, such as llama.cpp, may answer to any.
_STRICT_ENGINES = ("vllm", "ollama", "simulated")


class _Offer:
    """What one upstream serves."""

    def __init__(self, upstream: Upstream, listed: ModelList | None) -> None:
        self.name = upstream.name
        self.engine = upstream.engine or (listed.engine if listed else None)
        self.is_configured = upstream.models is not None
        given = upstream.models or (listed.names if listed else None)
        self.is_known = given is not None
        self.is_absent = listed is ABSENT and not self.is_known
        self.takes_others = given is None or ANY_OTHER_MODEL in given
        self.models = frozenset(self.spelled(n) for n in given or () if n != ANY_OTHER_MODEL)

    def spelled(self, model: str) -> str:
        if self.engine != "ollama":
            return short_text(model) or ""
        name = ollama_name(model) or ""
        return name.removeprefix("registry.ollama.ai/").removeprefix("library/")

    def has(self, model: str) -> bool:
        return self.spelled(model) in self.models


class ModelDirectory:
    """Of one moment: make another when a list or the config changes."""

    def __init__(
        self, upstreams: Sequence[Upstream], lists: Mapping[str, ModelList | None]
    ) -> None:
        self._offers = offers = [_Offer(each, lists.get(each.name)) for each in upstreams]
        known = [offer for offer in offers if offer.is_known]
        is_alike = _are_alike(known)
        # Every upstream is known to have the same models, so no name can be routed wrongly.
        self.has_only_replicas = len(offers) < 2 or (is_alike and len(known) == len(offers))
        is_strict = all(offer.engine in _STRICT_ENGINES for offer in known)
        # With nothing to say otherwise, one that has never been up is taken for one more replica.
        may_be_replicas = is_alike and all(o.is_known or o.is_absent for o in offers)
        is_told = any(offer.is_configured for offer in offers)
        self._for_others = self._named([offer for offer in offers if offer.takes_others])
        if self.has_only_replicas or (may_be_replicas and not (is_strict or is_told)):
            self._for_others = None
        self._lists_are_whole = is_strict and not any(offer.takes_others for offer in offers)
        self._for_no_model = self._default()
        # The sets that serve some known model, unless that is every upstream.
        models = () if self.has_only_replicas else {m for o in known for m in o.models}
        self.groups = {group for model in models if (group := self.serving(model))}

    def serving(self, model: str | None) -> Upstreams:
        """Empty if none does."""
        if self.has_only_replicas:
            return None
        if model is None:
            return self._for_no_model
        having = [offer for offer in self._offers if offer.has(model)]
        return self._named(having) if having else self._for_others

    def may_be_new(self, model: str | None) -> bool:
        """Whether the model would be refused, unless an upstream has gained it since its list."""
        if model is None or any(offer.has(model) for offer in self._offers):
            return False
        return self._lists_are_whole or self._for_others == frozenset()

    def is_withheld(self, model: str, upstream: str) -> bool:
        """Whether the config keeps this model's requests from that upstream."""
        offers = (o for o in self._offers if o.name == upstream and o.is_configured)
        return any(not (offer.takes_others or offer.has(model)) for offer in offers)

    def refused_by_engine(self, upstream: str, listed: ModelList | None) -> list[str]:
        """The models that the config gives it, and that its own list says it would refuse."""
        offer = next(offer for offer in self._offers if offer.name == upstream)
        if listed is None or listed.names is None or offer.engine not in _STRICT_ENGINES:
            return []
        return sorted(offer.models - set(map(offer.spelled, listed.names)))

    def of_ollama(self) -> Upstreams:
        """For Ollama's own routes."""
        ollamas = [offer for offer in self._offers if offer.engine == "ollama"]
        return self._named(ollamas) if ollamas else None

    def models_of(self, upstream: str) -> list[str] | None:
        """None if they are not known."""
        offer = next((offer for offer in self._offers if offer.name == upstream), None)
        if offer is None or not offer.is_known:
            return None
        return sorted(offer.models) + [ANY_OTHER_MODEL] * offer.takes_others

    def _default(self) -> Upstreams:
        """The first upstream that can do without a model's name, and its replicas."""
        first = next((offer for offer in self._offers if offer.engine != "ollama"), None)
        if first is None or first.is_absent:
            return None
        if not first.models:
            return self._named([offer for offer in self._offers if not offer.models])
        return self._named([o for o in self._offers if not o.models.isdisjoint(first.models)])

    def _named(self, offers: list[_Offer]) -> Upstreams:
        return None if len(offers) == len(self._offers) else frozenset(o.name for o in offers)


def _are_alike(offers: list[_Offer]) -> bool:
    """llama.cpp may name a model by its file's path, which need not be the same on each host."""
    return (
        len(
            {
                frozenset(model.rpartition("/")[2] for model in offer.models)
                if offer.engine == "llamacpp" and all(m.endswith(".gguf") for m in offer.models)
                else offer.models
                for offer in offers
            }
        )
        < 2
    )
