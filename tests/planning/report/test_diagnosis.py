import pytest

from sidecar.planning.report.diagnosis import diagnose
from tests.journal.feed import task
from tests.planning.report.made import population, served, unserved

USUAL = [served(n, generation=20) for n in range(20)]
NOT_STREAMED = {"stream": False, "first_token_s": None, "wait_s": None, "engine_wait_s": None}
IN_ENGINE = {"queue_s": 0.0, "engine_wait_s": 6.0}


@pytest.mark.parametrize(
    ("late", "dominant", "advice"),
    [
        (served(30, wait=6, generation=20, missed=["completion"]), "waiting", "Add a replica"),
        # The longer answer missed nothing.
        (served(30, wait=6, generation=90, missed=["wait"]), "waiting", "Add a replica"),
        (served(30, wait=6, missed=["wait"], **IN_ENGINE), "waiting", "inside the engine"),
        (served(30, wait=6, missed=["wait"], before_s=6.0, queue_s=0.0), "waiting", "back-off"),
        (served(30, prefill=11, generation=90, missed=["first_token"]), "prefill", "prefix cache"),
        (served(30, wait=3, generation=700, missed=["completion"]), "generation", "Cap output"),
        (served(30, wait=3, generation=20, missed=["tpot"]), "generation", "Cap output"),
        (served(30, generation=700, missed=["completion"], **NOT_STREAMED), "unsplit", "cannot"),
        (
            served(30, wait=6, missed=["wait"], engine_wait_source="upper_bound", **IN_ENGINE),
            "unsplit",
            "cannot tell",
        ),
        (unserved(30, "abandoned", 8, verdicts={"on_time": "missed"}), "waiting", "Add a replica"),
        (unserved(30, "abandoned", after=0.05), "waiting", "Add a replica"),
        (unserved(30, "abandoned", after=8), "waiting", "Add a replica"),
        (unserved(30, "rejected", after=300, cause="queue_timeout"), "waiting", "Add a replica"),
        (unserved(30, "rejected", cause="queue_full"), "failures", "shed"),
        (unserved(30, "upstream_error"), "failures", "not merely slow"),
    ],
)
def test_a_miss_is_put_down_to_what_caused_it(late, dominant, advice):
    diagnosis = diagnose(population([*USUAL, late]))[0]
    (finding,) = diagnosis.findings
    assert (diagnosis.basis, diagnosis.dominant) == ("missed", dominant)
    assert finding.blamed == {dominant: 1}
    assert advice in finding.remedy


def test_the_figures_are_given_and_one_outlier_does_not_decide():
    late = [served(n, wait=6, generation=20, missed=["wait"]) for n in (30, 31, 32)]
    late.append(served(33, wait=2, generation=4020, missed=["completion"]))
    (finding,) = diagnose(population([*USUAL, *late]))[0].findings
    assert (finding.dominant, finding.blamed) == ("waiting", {"waiting": 3, "generation": 1})
    parts = {"prefill": 0.2, "unsplit": 0}
    assert finding.late_s == pytest.approx(parts | {"waiting": 5, "generation": 1020})
    assert finding.usual_s == pytest.approx(parts | {"waiting": 0.1, "generation": 20})


@pytest.mark.parametrize(
    ("between", "model", "dominant"), [(60.0, 4.0, "between_calls"), (1.0, 60.0, "prefill")]
)
def test_a_task_can_be_late_though_none_of_its_calls_was(between, model, dominant):
    calls = [served(n, prefill=3, generation=1, task="job") for n in range(2)]
    late = task(verdict="missed", between_calls_s=between, model_s=model, final_s=between + model)
    (finding,) = diagnose(population(calls, [late]))[0].findings
    assert (finding.of, finding.class_name, finding.dominant) == ("tasks", "batch", dominant)
    assert finding.late_s["prefill"] == pytest.approx(model * 3 / 4)


def test_with_no_miss_the_slowest_stand_in():
    diagnosis = diagnose(population([*USUAL[:10], served(30, prefill=4, generation=20)]))[0]
    assert (diagnosis.basis, diagnosis.dominant) == ("slowest", "prefill")
