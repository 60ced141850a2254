"""Every metric: its name, type, labels and meaning. `docs/metrics.md` is checked against it."""

from dataclasses import dataclass
from typing import Literal

PREFIX = "llm_sidecar_"


@dataclass(frozen=True, eq=False)
class Metric:
    name: str
    kind: Literal["counter", "gauge", "histogram"]
    labels: tuple[str, ...]
    help: str


CATALOGUE: list[Metric] = []


def _add(
    kind: Literal["counter", "gauge", "histogram"], name: str, labels: str, text: str
) -> Metric:
    metric = Metric(PREFIX + name, kind, tuple(labels.split()), text)
    CATALOGUE.append(metric)
    return metric


# fmt: off
ARRIVALS = _add("counter", "arrivals_total", "class origin",
    "Inference requests that arrived, refused ones included.")
REQUESTS = _add("counter", "requests_total", "class model outcome",
    "Inference requests that ended.")
IN_FLIGHT = _add("gauge", "in_flight_requests", "class phase",
    "Inference requests that have arrived and not ended.")
OLDEST_WAIT = _add("gauge", "oldest_wait_seconds", "class",
    "The longest wait now, among queued requests and streams with no token yet.")

WAIT = _add("histogram", "wait_seconds", "class model stream",
    "Time waited before work began, by those who gave up or were shed too.")
TIME_TO_FINAL = _add("histogram", "time_to_final_seconds", "class model stream",
    "Submission until the last output of a completed request.")
TIME_TO_FIRST_TOKEN = _add("histogram", "time_to_first_token_seconds", "class model",
    "Submission until a stream's first generated output of any kind.")
TIME_TO_FIRST_USABLE = _add("histogram", "time_to_first_usable_seconds", "class model",
    "Submission until a stream's first answer text or whole tool call.")
TIME_PER_OUTPUT_TOKEN = _add("histogram", "time_per_output_token_seconds", "class model",
    "A stream's mean time for each output token after the first.")
OUTPUT_GAP = _add("histogram", "output_gap_seconds", "class model",
    "Time between a stream's output events, less time held up by a slow client.")
TOKENS = _add("counter", "tokens_total", "class model source type",
    "Tokens of ended requests. The types do not overlap.")

SLO_TARGET = _add("gauge", "slo_target_seconds", "class objective",
    "The configured target.")
SLO_GOAL = _add("gauge", "slo_goal_ratio", "class",
    "The share of requests that should meet each target.")

UPSTREAM_UP = _add("gauge", "upstream_up", "upstream",
    "1 if the upstream is ready for requests.")
UPSTREAM_IN_FLIGHT = _add("gauge", "upstream_in_flight_requests", "upstream",
    "Inference requests sent to the upstream and not yet ended.")
OUTPUT_EVENTS = _add("counter", "output_events_total", "upstream",
    "Events that held output, counted as they arrive, so that a stall shows.")
UPSTREAM_INFO = _add("gauge", "upstream_info", "upstream engine version",
    "Always 1; the labels say what the upstream is.")

HTTP_REQUESTS = _add("counter", "http_requests_total", "method code",
    "Requests to routes that are not inference, by class of status.")
INCIDENTS = _add("counter", "incidents_total", "kind",
    "Things that the sidecar worked around.")
FAULTS = _add("counter", "faults_total", "component",
    "The sidecar's own faults, each of them a bug to report.")
BUILD_INFO = _add("gauge", "build_info", "version",
    "Always 1; the label is the sidecar's version.")
# fmt: on
