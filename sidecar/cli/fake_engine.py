"""`sidecar fake-engine`: run the simulated engine until interrupted."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from sidecar.cli.common import FAILED, fail, parse_flag, seconds
from sidecar.config import Address
from sidecar.config.convert import SettingError
from sidecar.config.values import Delay
from sidecar.demo.engine_settings import EngineFaults, EngineSettings, Reasoning

if TYPE_CHECKING:
    from sidecar.demo.engine import FakeEngine

_ENGINE = EngineSettings()
_FAULTS = EngineFaults()


def _option(panel: str, metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel=panel)


def _size(text: str) -> Any:
    return _option("Capacity", "N", text)


def _time(text: str) -> Any:
    return _option("Speed", "DURATION", text)


def _rate(text: str) -> Any:
    return _option("Faults", "0..1", f"Share of requests that {text}.")


def fake_engine(
    context: typer.Context,
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Port 0 takes any free port.")
    ] = "127.0.0.1:8000",
    model: Annotated[str, typer.Option(metavar="NAME", help="The model served.")] = _ENGINE.model,
    any_model: Annotated[
        bool, typer.Option("--any-model", help="Serve any model name instead of answering 404.")
    ] = False,
    request_metrics: Annotated[
        bool, typer.Option("--request-metrics", help="Add vLLM's per-request metrics object.")
    ] = False,
    prompt_tokens_details: Annotated[
        bool, typer.Option("--prompt-tokens-details", help="Report cached tokens in the usage.")
    ] = False,
    old_kv_cache_name: Annotated[
        bool, typer.Option("--old-kv-cache-name", help="Export vllm:gpu_cache_usage_perc.")
    ] = False,
    history: Annotated[
        int, typer.Option(metavar="N", help="Requests whose true times are kept.")
    ] = _ENGINE.history,
    slots: Annotated[int, _size("Requests that run at once.")] = _ENGINE.slots,
    max_queue: Annotated[int | None, _size("Requests that may wait; more get a 503.")] = None,
    context_tokens: Annotated[int, _size("Most tokens in one request.")] = _ENGINE.context_tokens,
    kv_cache_tokens: Annotated[int | None, _size("KV cache size; past it, preempt.")] = None,
    prefix_cache_tokens: Annotated[
        int, _size("Prefix cache size; 0 is off.")
    ] = _ENGINE.prefix_cache_tokens,
    load: Annotated[str, _time("Answer 503 for this long at first.")] = str(Delay(_ENGINE.load_s)),
    prefill_base: Annotated[str, _time("Prefill time of an empty prompt.")] = str(
        Delay(_ENGINE.prefill_base_s)
    ),
    prefill_rate: Annotated[
        float, _option("Speed", "N", "Prompt tokens prefilled per second.")
    ] = _ENGINE.prefill_rate,
    step: Annotated[str, _time("Time per token for a lone request.")] = str(Delay(_ENGINE.step_s)),
    step_per_request: Annotated[str, _time("Added to a step by each further request.")] = str(
        Delay(_ENGINE.step_per_request_s)
    ),
    answer_tokens: Annotated[
        int, _option("Output", "N", "Length of an answer.")
    ] = _ENGINE.answer_tokens,
    reasoning: Annotated[
        Reasoning,
        _option("Output", "MODE", "off, reasoning, reasoning_content, inline or preopened."),
    ] = _ENGINE.reasoning,
    reasoning_tokens: Annotated[
        int, _option("Output", "N", "Length of the reasoning, when it is on.")
    ] = _ENGINE.reasoning_tokens,
    freeze_core: Annotated[
        bool,
        typer.Option(
            "--freeze-core", help="Hang whole, with stale /metrics.", rich_help_panel="Faults"
        ),
    ] = False,
    freeze_rate: Annotated[float, _rate("hang while /health stays 200")] = 0,
    slowdown_rate: Annotated[float, _rate("run slowly")] = 0,
    slowdown_factor: Annotated[
        float, _option("Faults", "N", "How many times slower they run.")
    ] = _FAULTS.slowdown_factor,
    error_rate: Annotated[float, _rate("get an error status")] = 0,
    error_next: Annotated[int, _option("Faults", "N", "Give it to the first N requests.")] = 0,
    error_status: Annotated[int, _option("Faults", "CODE", "That status.")] = _FAULTS.error_status,
    error_event_rate: Annotated[float, _rate("end with an error event inside a 200")] = 0,
    cut_rate: Annotated[float, _rate("have their connection cut")] = 0,
    fail_after_tokens: Annotated[
        int, _option("Faults", "N", "Tokens before an error event or a cut.")
    ] = _FAULTS.fail_after_tokens,
    seed: Annotated[int, _option("Faults", "N", "Decides which requests fail.")] = _FAULTS.seed,
) -> None:
    """Run a simulated OpenAI-compatible server that knows each request's true times."""
    import uvloop

    from sidecar.demo.engine import FakeEngine

    address = parse_flag("--listen", Address.parse, listen)
    settings = EngineSettings(**_fields(EngineSettings.__struct_fields__, context.params))
    faults = EngineFaults(**_fields(EngineFaults.__struct_fields__, context.params))
    try:
        engine = FakeEngine(settings, faults)
    except SettingError as error:
        fail(f"{_flag(str(error.at[0]))}: {error}")
    try:
        uvloop.run(_serve(engine, address))
    except (OSError, UnicodeError) as error:
        fail(f"cannot listen on {address}: {error}; choose another with --listen", FAILED)


def _fields(keys: tuple[str, ...], given: dict[str, Any]) -> dict[str, Any]:
    """Each key's value, from the flag of that name. A key that ends in `_s` is a duration."""
    return {
        key: seconds(_flag(key), given[key[:-2]], Delay) if key.endswith("_s") else given[key]
        for key in keys
    }


def _flag(key: str) -> str:
    return "--" + key.removesuffix("_s").replace("_", "-")


async def _serve(engine: "FakeEngine", address: Address) -> None:
    import asyncio
    import signal

    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, engine.stopped.set)
    url = await engine.start(address.host, address.port)
    try:
        print(f"Simulated engine (no real model) listening on {url}", flush=True)
        await engine.stopped.wait()
    finally:
        await engine.stop()
