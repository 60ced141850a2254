"""Every command, under the job that it does, with the examples that its help shows."""

from importlib import import_module
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup, TyperOption

_ENGINE = "http://127.0.0.1:8000"

# A command lives in the file of its name. Its subcommands follow it.
JOBS: dict[str, dict[str, list[str]]] = {
    "Try it out": {
        "demo": ["sidecar demo --duration 30s"],
        "fake-engine": ["sidecar fake-engine --slots 2 --step 50ms"],
    },
    "Set up and run": {
        "doctor": [
            f"sidecar doctor --upstream {_ENGINE}",
            f"sidecar doctor --upstream {_ENGINE} --write-config sidecar.yaml",
        ],
        "check": ["sidecar check sidecar.yaml"],
        "serve": [
            f"sidecar serve --upstream {_ENGINE}",
            "sidecar serve --config sidecar.yaml --max-concurrency auto",
            "sidecar serve --config sidecar.yaml --replace --detach",
        ],
    },
    "Investigate and intervene": {
        "explain": ["sidecar explain --at 14:20", 'sidecar explain "$REQUEST_ID"'],
        "teams": ["sidecar teams", 'printf %s "$API_KEY" | sidecar teams chat'],
        "export": ["sidecar export --since 2h --output requests.csv"],
        "queue": ["sidecar queue list", "sidecar queue pause batch"],
        "queue list": ["sidecar queue list --class batch --limit 10"],
        "queue cancel": ['sidecar queue cancel "$REQUEST_ID"'],
        "queue retry": ['sidecar queue retry "$REQUEST_ID"'],
        "queue pause": ["sidecar queue pause batch"],
        "queue resume": ["sidecar queue resume batch"],
        "queue limit": ["sidecar queue limit 8 --upstream gpu-2", "sidecar queue limit config"],
        "queue drain": ["sidecar queue drain gpu-2 --wait"],
        "queue undrain": ["sidecar queue undrain gpu-2"],
    },
    "Report and predict": {
        "report": ["sidecar report --since 7d --html report.html", "sidecar report --month last"],
        "plan": [
            "sidecar plan --demand 2",
            "sidecar plan requests.csv --service-rate 8/min --slots 4",
        ],
        "forecast": ["sidecar forecast --horizon 14d --timezone Europe/Paris"],
    },
    "Put a server under load": {
        "replay": [f"sidecar replay journal.db --peak 10m --speed 2 --target {_ENGINE}"],
        "ramp": [f"sidecar ramp --target {_ENGINE} --input-tokens 2000 --max-time 20m"],
        "evidence": [
            "sidecar evidence acceptance.yaml --out results",
            "sidecar evidence --verify results",
        ],
    },
}


class _Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _with_bare_flags(super().get_params(ctx))


class _Group(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _with_bare_flags(super().get_params(ctx))


def _with_bare_flags(params: list[Any]) -> list[Any]:
    """Typer's help would show `--json <bool>`, as if a flag took a value."""
    for param in params:
        if isinstance(param, TyperOption) and param.is_flag:
            param.metavar = ""
    return params


def add_commands(app: typer.Typer) -> None:
    app.info.cls = _Group
    for job, examples in JOBS.items():
        for name in (name for name in examples if " " not in name):
            module = name.replace("-", "_")
            command = getattr(import_module(f"sidecar.cli.{module}"), module)
            epilog = _epilog(examples[name])
            if not isinstance(command, typer.Typer):
                app.command(cls=_Command, rich_help_panel=job, epilog=epilog)(command)
                continue
            app.add_typer(command, cls=_Group, rich_help_panel=job, epilog=epilog)
            for each in command.registered_commands:
                own_name = each.name or getattr(each.callback, "__name__", "")
                each.cls, each.epilog = _Command, _epilog(examples[f"{name} {own_name}"])


def _epilog(examples: list[str]) -> str:
    # Typer joins lines that have no blank one between them.
    return "\n\n".join(["Examples:" if len(examples) > 1 else "Example:", *examples])
