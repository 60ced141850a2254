"""`sidecar evidence`: run an acceptance test, check its package, or compare two."""

import os
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sidecar.cli.common import FAILED, JsonOption, fail, inert
from sidecar.cli.presenting import HtmlOption, check_html, present, progress
from sidecar.cli.trace_options import exiting_on_errors, require_plan_extra

if TYPE_CHECKING:
    import asyncio

    from sidecar.planning.evidence.limits import Measured
    from sidecar.planning.evidence.prepare import PreparedPlan
    from sidecar.planning.evidence.results import Result


def evidence(
    plan: Annotated[
        Path | None, typer.Argument(metavar="PLAN.yaml", help="The acceptance test to run.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="A new folder. By default, evidence-DATE-TIME."),
    ] = None,
    store_samples: Annotated[
        bool,
        typer.Option("--store-samples", help="Put the samples and their outputs in the package."),
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check the plan and show what it would do.")
    ] = False,
    verify: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Check a package's checksums.")
    ] = None,
    compare: Annotated[
        tuple[Path, Path] | None,
        typer.Option(metavar="FOLDER FOLDER", help="Set two packages side by side."),
    ] = None,
    as_json: JsonOption = False,
    html: HtmlOption = None,
) -> None:
    """Run an acceptance test, and write a folder that someone else can check and rerun."""
    if sum(given is not None for given in (plan, verify, compare)) != 1:
        fail("give one of PLAN.yaml, --verify FOLDER and --compare FOLDER FOLDER")
    if plan is None and (out or store_samples or dry_run):
        fail("--out, --store-samples and --dry-run apply only to a plan")
    require_plan_extra()
    with exiting_on_errors():
        if plan:
            succeeded = _run(plan, out, store_samples, dry_run, as_json, html)
        else:
            succeeded = _examine([verify] if verify else list(compare or ()), as_json, html)
    if not succeeded:
        raise typer.Exit(FAILED)


def _run(
    plan: Path, out: Path | None, store: bool, dry_run: bool, as_json: bool, html: Path | None
) -> bool:
    from sidecar.planning.evidence.document import evidence_document
    from sidecar.planning.evidence.prepare import prepare
    from sidecar.planning.evidence.preview import preview, preview_document

    folder = out or Path(time.strftime("evidence-%Y%m%d-%H%M%S"))
    if os.path.lexists(folder):
        fail(f"{folder} exists, and a package is never overwritten; choose a new --out")
    _check_page(html, [folder], plan)
    with progress("reading the plan and its trace"):
        prepared = prepare(plan)
    if dry_run:
        planned = preview(prepared)
        present(planned, preview_document(planned), as_json, html)
        return True
    result, stages = _measure(prepared, folder, store)
    present(result, evidence_document(result, stages), as_json, html)
    print(f"wrote the package {inert(str(folder))}; open its report.html", file=sys.stderr)
    return result.passed


def _measure(
    prepared: "PreparedPlan", folder: Path, store: bool
) -> tuple["Result", list["Measured"]]:
    from sidecar.planning.evidence.prepare import in_plan_words
    from sidecar.planning.evidence.run import interrupt_on_hangup, run_plan
    from sidecar.planning.replay import ReplayError, TargetError, run_until_signalled

    async def main(interrupted: "asyncio.Event") -> tuple["Result", list["Measured"]]:
        interrupt_on_hangup(interrupted)
        return await run_plan(prepared, folder, show, interrupted, store_samples=store)

    try:
        with progress("looking at the target") as show:
            return run_until_signalled(main)
    except ReplayError as error:
        fail(in_plan_words(str(error)))
    except TargetError as error:
        fail(in_plan_words(str(error)), FAILED)
    except OSError as error:
        fail(f"cannot write the package {folder}: {error.strerror or error}", FAILED)


def _examine(folders: list[Path], as_json: bool, html: Path | None) -> bool:
    from sidecar.planning.evidence import comparison

    _check_page(html, folders)
    if len(folders) == 1:
        package = comparison.check_package(folders[0])
        present(package, comparison.verification_document(package), as_json, html)
        return package.verification.intact
    both = comparison.compare(*folders)
    present(both, comparison.comparison_document(both), as_json, html)
    return all(package.verification.intact for package in both.packages)


def _check_page(html: Path | None, packages: list[Path], plan: Path | None = None) -> None:
    """A page written into a package could replace its report, and break its checksums."""
    if html is None:
        return
    real = Path(os.path.realpath(html))
    is_sealed = real.name == "report.html" and (real.parent / "SHA256SUMS").exists()
    if is_sealed or any(real.is_relative_to(os.path.realpath(folder)) for folder in packages):
        fail(f"--html {html} is inside a package, which has its own report.html")
    check_html(html, [plan])
