"""`sidecar evidence`: run an acceptance test, check its package, or compare two."""

import os
import sys
import time
from pathlib import Path
from typing import Annotated

import typer

from sidecar.cli.common import BAD_INPUT, FAILED, JsonOption, fail, inert
from sidecar.cli.presenting import HtmlOption, check_html, present, progress
from sidecar.cli.trace_options import exiting_on_errors, require_plan_extra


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
        bool, typer.Option("--dry-run", help="Check the plan; show its commands and samples.")
    ] = False,
    verify: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Check a package, and show its statuses.")
    ] = None,
    compare: Annotated[
        tuple[Path, Path] | None,
        typer.Option(metavar="FOLDER FOLDER", help="Set two packages side by side."),
    ] = None,
    as_json: JsonOption = False,
    html: HtmlOption = None,
) -> None:
    """Run an acceptance test, and write a folder that someone else can check and rerun.

    It exits 1 if a required task type is not committed, the run did not reach its end, or a
    package is not intact, and 2 for bad input. A plan's commands run as you: read it first.
    """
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
    from sidecar.planning.errors import InputError, PlanningError
    from sidecar.planning.evidence.prepare import in_plan_words, prepare
    from sidecar.planning.evidence.run import AcceptanceTest
    from sidecar.planning.pages.evidence import evidence_document, preview_document
    from sidecar.planning.pages.page import render
    from sidecar.planning.replay.process import run_until_signalled

    folder = out or Path(time.strftime("evidence-%Y%m%d-%H%M%S"))
    if os.path.lexists(folder):
        fail(f"{folder} exists, and a package is never overwritten; choose a new --out")
    _check_page(html, [folder], plan)
    with progress("reading the plan and its trace"):
        prepared = prepare(plan)
    if dry_run:
        planned = prepared.preview()
        present(planned, preview_document(planned), as_json, html)
        return True
    try:
        with progress("looking at the target") as show:
            test = AcceptanceTest(
                prepared, folder, store, lambda *s: render(evidence_document(*s)), show, show.say
            )
            result = run_until_signalled(test.run)
    except PlanningError as error:
        fail(in_plan_words(error), BAD_INPUT if isinstance(error, InputError) else FAILED)
    except OSError as error:
        fail(f"cannot write the package {folder}: {error.strerror or error}", FAILED)
    present(result, evidence_document(result, test.stages), as_json, html)
    print(f"wrote the package {inert(str(folder))}; open its report.html", file=sys.stderr)
    return result.passed


def _examine(folders: list[Path], as_json: bool, html: Path | None) -> bool:
    from sidecar.planning.evidence.package import check_package, compare
    from sidecar.planning.pages.evidence import comparison_document, verification_document

    _check_page(html, folders)
    if len(folders) == 1:
        package = check_package(folders[0])
        present(package, verification_document(package), as_json, html)
        return package.verification.intact
    both = compare(*folders)
    present(both, comparison_document(both), as_json, html)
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
