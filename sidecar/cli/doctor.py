"""`sidecar doctor`: what can be measured behind an upstream, and what would fix the rest."""

import shutil
import textwrap
from typing import TYPE_CHECKING, Annotated

import typer

from sidecar.cli.common import (
    FAILED,
    ConfigOption,
    JsonOption,
    UpstreamOption,
    config_with_upstream,
    fail,
    inert,
    print_json,
)

if TYPE_CHECKING:
    from sidecar.probes.doctor import Diagnosis

_ENGINE_NAMES = {
    "vllm": "vLLM",
    "sglang": "SGLang",
    "llamacpp": "llama.cpp",
    "ollama": "Ollama",
    "tgi": "TGI",
    "triton": "Triton",
    "simulated": "simulated (not a real model)",
}
# The worst comes first.
_USABLE = {False: "no", None: "unknown", True: "yes"}
_LABEL_WIDTH = 17
_VERDICT_WIDTH = 9


def doctor(
    upstream: UpstreamOption = None,
    config: ConfigOption = None,
    model: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The model to try. By default, one that is loaded."),
    ] = None,
    generate: Annotated[
        bool, typer.Option(help="Run one chat completion of a few tokens, to see what it reports.")
    ] = True,
    as_json: JsonOption = False,
) -> None:
    """Name the engine, and say what can be measured and what would fix the rest."""
    import uvloop

    from sidecar.probes.doctor import diagnose
    from sidecar.probes.doctor_evidence import UnknownModelError

    settings = config_with_upstream(config, {"upstream": upstream})
    try:
        diagnoses = uvloop.run(diagnose(settings, model, generate))
    except UnknownModelError as error:
        fail(f"--model: {error}")
    usable = min((diagnosis.usable for diagnosis in diagnoses), key=list(_USABLE).index)
    if as_json:
        several = {"usable": usable, "upstreams": diagnoses}
        print_json(several if len(diagnoses) > 1 else diagnoses[0])
    else:
        for i, diagnosis in enumerate(diagnoses):
            if i:
                print()
            _print(diagnosis)
    if usable is False:
        raise typer.Exit(FAILED)


def _print(diagnosis: "Diagnosis") -> None:
    engine = diagnosis.engine and _ENGINE_NAMES.get(diagnosis.engine, diagnosis.engine)
    heading = {
        "Upstream": diagnosis.upstream,
        "Engine": " ".join(filter(None, (engine, diagnosis.version))),
        "Model": diagnosis.model,
        "Generation": diagnosis.generation,
        "Warning": diagnosis.warning,
        "Usable": ", ".join(filter(None, (_USABLE[diagnosis.usable], diagnosis.problem))),
    }
    for label, text in heading.items():
        if text:
            _row(label.ljust(_LABEL_WIDTH), text)
    if diagnosis.findings:
        print()
    for topic, finding in diagnosis.findings.items():
        verdict = finding.available + ("*" if finding.inferred else "")
        label = "GPU" if topic == "gpu" else topic.replace("_", " ").capitalize()
        _row(label.ljust(_LABEL_WIDTH) + verdict.ljust(_VERDICT_WIDTH), finding.detail)
        for i, fix in enumerate(finding.fixes):
            _row(" " * (_LABEL_WIDTH + _VERDICT_WIDTH) + (" or: " if i else "fix: "), fix)
    if any(finding.inferred for finding in diagnosis.findings.values()):
        print("\n* inferred from what is known of this engine; the rest is what it answered.")


def _row(label: str, text: str) -> None:
    width = max(shutil.get_terminal_size((100, 24)).columns, 60)
    # A flag or a URL must stay in one piece to be copied.
    wrapper = textwrap.TextWrapper(
        width, label, " " * len(label), break_long_words=False, break_on_hyphens=False
    )
    print(wrapper.fill(inert(text)))
