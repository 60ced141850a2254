"""Counts tokens with a model's own tokenizer, on a thread, when the engine gave no counts."""

import asyncio
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from sidecar.config import Config, ConfigError
from sidecar.ledger.models import Models
from sidecar.ledger.timeline import Timeline
from sidecar.observers import Observers, Workaround
from sidecar.stream.ask import Prompt
from sidecar.stream.json_text import ANY_JSON
from sidecar.stream.reply import Reply, Usage

_Count = Callable[[str], int]


class Tokenizers:
    def __init__(self, config: Config, models: Models, observers: Observers) -> None:
        self._models = models
        self.counters = load_tokenizers(config)
        self._observers = observers
        self._free_jobs = config.limits.max_tokenizer_jobs
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="tokenizer")

    def of(self, timeline: Timeline) -> Path | None:
        """The tokenizer that is configured for a request's model."""
        return self._models.settings(timeline.reply.ask.model).tokenizer if self.counters else None

    def count(
        self,
        tokenizer: Path,
        prompt: Prompt,
        reply: Reply,
        then: Callable[[Usage | None], object],
    ) -> None:
        """Calls `then` once on the event loop, with None if it should estimate instead."""
        if not self._free_jobs:
            self._observers.worked_around(Workaround.TOKENIZER_BUSY)
            then(None)
            return

        def done(job: asyncio.Future[Usage | None]) -> None:
            self._free_jobs += 1
            counted = None
            try:
                counted = None if job.cancelled() else job.result()
            except Exception:
                self._observers.faults.report("tokenizer")
            with self._observers.faults.contained("measuring"):
                then(counted)

        self._free_jobs -= 1
        asyncio.get_running_loop().run_in_executor(
            self._thread, _count, self.counters[tokenizer], prompt, reply
        ).add_done_callback(done)

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)


def _count(count: _Count, prompt: Prompt, reply: Reply) -> Usage | None:
    def total(texts: Iterable[list[str] | None]) -> int:
        return sum(count("".join(parts or ())) for parts in texts)

    try:
        rest = Prompt().add(ANY_JSON.decode(bytes(raw)) for raw in prompt.unbuilt)
    except ValueError:
        return None
    read = sum(part.token_ids + sum(map(count, part.texts)) for part in (prompt, rest))
    choices = reply.choices.values()
    if any(choice.answer.parts is None for choice in choices):  # Too long to have been kept.
        return None
    reasoning = total(choice.reasoning.parts for choice in choices)
    return Usage(
        input=read or None,
        output=reasoning + total(choice.answer.parts for choice in choices),
        reasoning=reasoning or None,
    )


def load_tokenizers(config: Config) -> dict[Path, _Count]:
    paths = {model.tokenizer: name for name, model in config.models.items() if model.tokenizer}
    return {path: _load(name, path) for path, name in paths.items()}


def _load(model: str, path: Path) -> _Count:
    key = f"models.{model}.tokenizer"
    try:
        import tokenizers
    except ImportError:
        raise ConfigError(f"{key}: install the `tokenizer` extra of llm-slo-sidecar") from None
    file = path / "tokenizer.json" if path.is_dir() else path
    try:
        compiled = tokenizers.Tokenizer.from_file(str(file)).compile()
    except Exception:  # The library raises several unrelated types.
        raise ConfigError(f"{key}: {file} is not a Hugging Face tokenizer.json") from None
    # The other cores belong to the engine.
    tokenizers.set_max_threads(1)

    def count(text: str) -> int:
        clean = text.encode(errors="replace").decode()
        return len(compiled.encode(clean, add_special_tokens=False, padding=None, truncation=None))

    return count
