"""`sidecar doctor`: what can be measured behind an upstream, and what would fix the rest."""

import os
import shlex
import shutil
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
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
from sidecar.config import Config, UpstreamUrl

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
_KEY_VARIABLE = "ENGINE_API_KEY"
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
    api_key_env: Annotated[
        str | None,
        typer.Option(metavar="VARIABLE", help="The variable that holds the engine's API key."),
    ] = None,
    write_config: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Time three more completions, and write a new config with targets that fit.",
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Name the engine, and say what can be measured and what would fix the rest."""
    import uvloop

    from sidecar.probes.doctor import diagnose
    from sidecar.probes.doctor_config import url_to_serve
    from sidecar.probes.doctor_evidence import UnknownModelError

    settings = config_with_upstream(config, {"upstream": upstream})
    if api_key_env:
        settings = _with_key(settings, api_key_env)
    if write_config:
        _check_new(write_config)
    try:
        diagnoses = uvloop.run(diagnose(settings, model, generate, timed=bool(write_config)))
    except UnknownModelError as error:
        fail(f"--model: {error}")
    usable = min((diagnosis.usable for diagnosis in diagnoses), key=list(_USABLE).index)
    faulty = next((diagnosis for diagnosis in diagnoses if diagnosis.fix), None)
    url = settings.upstreams[0].url
    if faulty:
        advice = f"{faulty.upstream}: {faulty.fix}." if len(diagnoses) > 1 else f"{faulty.fix}."
        first, *others = settings.upstreams
        if faulty.wants_key and not (others or first.api_key_env or url.authorization):
            api_key_env = _KEY_VARIABLE
            advice = f"The engine wants a key. Put it in the variable {api_key_env}."
        advice += f" {write_config} was not written." if write_config else ""
        advice += " Then run:"
        command = _command(
            "doctor" if generate else "doctor --no-generate",
            upstream=upstream and _shown(str(url), url),
            config=config,
            model=model,
            api_key_env=api_key_env,
            write_config=write_config,
        )
    elif write_config:
        advice, command = _write(write_config, settings, diagnoses)
    else:
        advice = "Start the sidecar:"
        if api_key_env:
            advice = f"Its own checks need the key in a config, as --write-config writes. {advice}"
        address = upstream and _shown(url_to_serve(url), url)
        command = _command("serve", upstream=address, config=config)
    if as_json:
        several = {"usable": usable, "upstreams": diagnoses}
        result = several if len(diagnoses) > 1 else msgspec.to_builtins(diagnoses[0])
        print_json(result | {"next": {"advice": advice, "command": command}})
    else:
        for diagnosis in diagnoses:
            _print(diagnosis)
            print()
        _row("Next".ljust(_LABEL_WIDTH), advice)
        # On one line however long, to be copied.
        print(" " * _LABEL_WIDTH + inert(command))
    if usable is False or (faulty and write_config):
        raise typer.Exit(FAILED)


def _with_key(settings: Config, variable: str) -> Config:
    if len(settings.upstreams) > 1:
        fail("--api-key-env: with several upstreams, give each its api_key_env in the config")
    # Not quoted, because people paste the key itself here.
    if variable not in os.environ:
        fail("--api-key-env: no such variable is set; export the key in one, and give its name")
    upstream = msgspec.structs.replace(settings.upstreams[0], api_key_env=variable)
    return msgspec.structs.replace(settings, upstreams=[upstream])


def _check_new(file: Path) -> None:
    """Before the engine is made to work for nothing."""
    if os.path.lexists(file):
        fail(f"--write-config: {file} exists, and is never overwritten; choose another name")
    if not os.access(file.parent, os.W_OK):
        fail(f"--write-config: {file.parent} is not a folder that can be written to")


def _write(file: Path, settings: Config, diagnoses: list["Diagnosis"]) -> tuple[str, str]:
    """The advice and the command that come next."""
    from sidecar.probes.doctor_config import starting_config, starting_targets, url_to_serve

    try:
        with file.open("x", encoding="utf-8") as new:
            new.write(starting_config(settings, diagnoses))
    except OSError as error:
        fail(f"--write-config: {file}: {error.strerror}")
    targets = ", ".join(f"{key} {time!s}" for key, time in starting_targets(diagnoses).items())
    advice = f"Wrote {file}, with {targets or 'the default targets, as nothing was timed'}."
    url, address = settings.upstreams[0].url, None
    if any(upstream.url.authorization for upstream in settings.upstreams):
        advice += " It leaves out the user and password of a URL."
        address = _shown(url_to_serve(url), url) if len(settings.upstreams) == 1 else None
    return f"{advice} Start the sidecar:", _command("serve", upstream=address, config=file)


def _shown(text: str, url: UpstreamUrl) -> str:
    return text.replace("://", "://USER:PASSWORD@", 1) if url.authorization else text


def _command(name: str, **flags: object) -> str:
    given = {f"--{key.replace('_', '-')}": str(value) for key, value in flags.items() if value}
    return " ".join(["sidecar", name, *(shlex.join(pair) for pair in given.items())])


def _print(diagnosis: "Diagnosis") -> None:
    engine = diagnosis.engine and _ENGINE_NAMES.get(diagnosis.engine, diagnosis.engine)
    heading = {
        "Upstream": diagnosis.upstream,
        "Engine": " ".join(filter(None, (engine, diagnosis.version))),
        "Model": diagnosis.model,
        "Generation": diagnosis.generation,
        "Speed": diagnosis.speed and str(diagnosis.speed),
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
