"""Writes a package, and reads one back."""

import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import msgspec
import yaml
from msgspec.structs import replace

from sidecar.journal.destination import replacing
from sidecar.journal.lock import LOCK_SUFFIX
from sidecar.planning.evidence import layout
from sidecar.planning.evidence.checksums import write_checksums
from sidecar.planning.evidence.document import evidence_document
from sidecar.planning.evidence.limits import Measured
from sidecar.planning.evidence.plan import EvidenceError, EvidencePlan, QualitySpec, WorkloadSpec
from sidecar.planning.evidence.prepare import PreparedPlan
from sidecar.planning.evidence.reader import files_to_copy
from sidecar.planning.evidence.results import FORMAT, Result
from sidecar.planning.pages.page import render

_README = f"""\
An acceptance test of an LLM service, made by `sidecar evidence` of llm-slo-sidecar.

{layout.REPORT:<18}The findings and their scope. {layout.RESULT} has the same for programs.
{layout.PLAN:<18}The test.
{layout.TRACE:<18}The traffic: times, classes and lengths, with no text or date.
{layout.ENVIRONMENT:<18}What was running.
{layout.RECORDS + "/":<18}For each stage, a journal of its requests and a list of its tasks.
{layout.QUALITY + "/":<18}Each sample's mark. Samples and outputs are here only if asked for.

Check that nothing has changed:    sidecar evidence --verify .
  or, with no sidecar:             sha256sum -c {layout.CHECKSUMS}

A rerun runs the plan's commands as you. Read them, and any scripts, first.

See what a rerun would do:         sidecar evidence {layout.PLAN} --dry-run
Run it again:                      sidecar evidence {layout.PLAN} --out ../rerun
Compare the two:                   sidecar evidence --compare . ../rerun
"""


class Package:
    def __init__(
        self, folder: Path, prepared: PreparedPlan, model: str, store_samples: bool
    ) -> None:
        """Makes the folder, with all that a rerun needs."""
        self.folder = folder
        try:
            folder.mkdir(parents=True)
        except OSError as error:
            raise EvidenceError(f"cannot make the folder {folder}: {error.strerror}") from None
        plan, home = prepared.plan, prepared.home
        self.write(layout.README, _README.encode())
        self.write(layout.TRACE, prepared.trace_file)
        for path in files_to_copy(plan, home):
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(home / path, folder / path)
        if ca_file := plan.target.ca_file:
            self.write(layout.CA_FILE, (home / ca_file).read_bytes())
        target = replace(plan.target, model=model, ca_file=ca_file and Path(layout.CA_FILE))
        task_types = {
            name: replace(kind, quality=self._quality(prepared, name, store_samples))
            for name, kind in plan.task_types.items()
        }
        workload = WorkloadSpec(files=[Path(layout.TRACE)], peak=plan.workload.peak)
        rerun = replace(plan, target=target, workload=workload, task_types=task_types)
        self.write(layout.PLAN, _as_yaml(rerun))

    def write(self, name: str, content: bytes) -> None:
        file = self.folder / name
        file.parent.mkdir(exist_ok=True)
        with replacing(file) as output:
            output.write(content)

    def write_rows(self, name: str, rows: Iterable[msgspec.Struct]) -> None:
        self.write(name, msgspec.json.Encoder().encode_lines(rows))

    def save(self, result: Result, stages: Sequence[Measured]) -> None:
        """After each step, so that the package is whole wherever the run ends."""
        for lock in self.folder.glob(f"{layout.RECORDS}/*{LOCK_SUFFIX}"):
            lock.unlink()
        self.write(layout.RESULT, _as_json(result))
        self.write(layout.ENVIRONMENT, _as_json({"versions": result.versions} | result.environment))
        self.write(layout.REPORT, render(evidence_document(result, stages)))
        write_checksums(self.folder)

    def _quality(
        self, prepared: PreparedPlan, name: str, store_samples: bool
    ) -> QualitySpec | None:
        quality = prepared.plan.task_types[name].quality
        if quality is None:
            return None
        file = layout.quality_file(name, "samples.jsonl")
        if samples := prepared.samples[name]:
            quality = replace(quality, sha256=samples.sha256)
            if store_samples:
                self.write(file, samples.content)
        if quality.json_schema:
            schema = layout.quality_file(name, "schema.json")
            self.write(schema, (prepared.home / quality.json_schema).read_bytes())
            quality = replace(quality, json_schema=Path(schema))
        return replace(quality, samples=Path(file))


def read_result(folder: Path) -> Result:
    file = folder / layout.RESULT
    try:
        content = file.read_bytes()
        version = msgspec.json.decode(content, type=dict[str, Any]).get("sidecar_evidence")
        if isinstance(version, int) and version > FORMAT:
            raise EvidenceError(f"{folder} was made by a newer sidecar; upgrade to read it")
        return msgspec.json.decode(content, type=Result)
    except OSError as error:
        raise EvidenceError(f"{folder} is not a package: {file}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise EvidenceError(f"{file}: not the result of a run: {error}") from None


def _as_json(document: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(document)) + b"\n"


def _as_yaml(plan: EvidencePlan) -> bytes:
    """From its values and not its text, whose comments and URL may hold a credential."""
    document = _tidied(msgspec.to_builtins(plan, enc_hook=str))
    return yaml.safe_dump(document, sort_keys=False, allow_unicode=True, width=1000).encode()


def _tidied(value: Any) -> Any:
    if isinstance(value, list):
        items = [_tidied(item) for item in value]
        # Such as a shell's line, which reads better without its dash.
        return items[0] if len(items) == 1 and isinstance(items[0], str) else items
    if isinstance(value, dict):
        return {k: _tidied(v) for k, v in value.items() if v not in (None, [], {})}
    return value
