"""Every metric: its name, type, labels and meaning."""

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
OUTCOMES = _add("counter", "outcomes_total", "class outcome",
    "The same without the model, so that every series exists from start-up. Alert on this one.")
IN_FLIGHT = _add("gauge", "in_flight_requests", "class phase",
    "Inference requests that have arrived and not ended.")
OLDEST_WAIT = _add("gauge", "oldest_wait_seconds", "class",
    "The longest wait now, among queued requests and streams with no token yet.")
OVERDUE = _add("gauge", "overdue_requests", "class objective",
    "Requests in flight that are past this target and have not yet reached what it times.")

WAIT = _add("histogram", "wait_seconds", "class model stream",
    "Time waited before work began, by those who gave up or were shed too.")
PHASE_SECONDS = _add("counter", "phase_seconds_total", "class phase",
    "Time of ended requests in `before`, `queue`, `engine_wait`, `prefill`, `reasoning`, "
    "`generation` and, where it cannot be split, `unsplit`.")
WAIT_SOURCES = _add("counter", "engine_wait_sources_total", "class source",
    "Ended requests that reached the engine, by how their wait inside it is known.")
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
INPUT_LENGTH = _add("histogram", "input_length_tokens", "class",
    "Prompt length of each completed request, reported or estimated.")
OUTPUT_LENGTH = _add("histogram", "output_length_tokens", "class",
    "Output length of each completed request, reported or estimated.")

RETRIES = _add("counter", "retries_total", "class link",
    "Arrivals that repeat an earlier request, by how that is known.")
RETRY_AMPLIFICATION = _add("gauge", "retry_amplification_ratio", "class",
    "Arrivals for each first attempt over the last five minutes; 1 means no retries.")
WASTED_TOKENS = _add("counter", "wasted_tokens_total", "class type",
    "`input` and `output` tokens of requests whose result nobody received.")
WASTED_SECONDS = _add("counter", "wasted_seconds_total", "class",
    "Time at the engine, less any known wait, of requests whose result nobody received.")

TASKS_OPEN = _add("gauge", "open_tasks", "class",
    "Tasks that have begun and not ended.")
TASK_CALLS = _add("histogram", "task_calls", "class",
    "Calls in each ended task, not counting retries.")
TASK_TIME_TO_FINAL = _add("histogram", "task_time_to_final_seconds", "class",
    "A task's first submission until its final result.")
TASK_PHASE_SECONDS = _add("counter", "task_phase_seconds_total", "class phase",
    "Time of ended tasks in `waiting`, `model`, `unsplit` and `between_calls`.")
TASK_RESULTS = _add("counter", "task_results_total", "class quality",
    "Task results that the application marked `accepted` or `rejected`.")

TEAM_REQUESTS = _add("counter", "team_requests_total", "team",
    "Inference requests that ended.")
TEAM_TOKENS = _add("counter", "team_tokens_total", "team type",
    "Their `input` and `output` tokens.")
TEAM_SLOT_SECONDS = _add("counter", "team_slot_seconds_total", "team",
    "Their time at the engine, less any known wait there.")
TEAM_WAIT = _add("counter", "team_wait_seconds_total", "team",
    "How long the team's requests waited.")
TEAM_CAUSED_WAIT = _add("counter", "team_caused_wait_seconds_total", "team",
    "The same waiting, charged to the teams that held the engine then, or to `nobody`.")
TEAM_VERDICTS = _add("counter", "team_verdicts_total", "team verdict",
    "The team's `on_time` verdicts.")
TEAM_COST = _add("counter", "team_cost_total", "team currency",
    "The team's share of the upstreams' busy time at `prices`, and its charges at the overflow.")

VERDICTS = _add("counter", "slo_verdicts_total", "class objective verdict",
    "At most one for each objective of a request with its retries."
    " A miss counts when the target passes.")
TASK_VERDICTS = _add("counter", "task_verdicts_total", "class verdict",
    "One for each task: whether it had a result within its target and deadline.")
SLO_TARGET = _add("gauge", "slo_target_seconds", "class objective",
    "The configured target.")
SLO_GOAL = _add("gauge", "slo_goal_ratio", "class",
    "The share of requests that should meet each target.")

_add("gauge", "incident_open", "cause",
    "1 while an incident with this cause is open. There is at most one at a time.")
_add("gauge", "incident_info", "id cause team summary action",
    "Always 1, while an incident is open. The labels are as they were when its cause was found.")
_add("gauge", "ordinary_load", "",
    "1 while an engine loads a model in an ordinary time, and for a minute after.")

_add("gauge", "concurrency_limit_requests", "upstream",
    "The most requests that may run there now. Absent when there is no limit.")
SATURATION = _add("gauge", "saturation_requests", "state",
    "Demand in requests at once: `running`, `engine_queued`, `queued`, `shed` and `overflow`. "
    "The states do not overlap, and `shed` is an estimate.")
REPLICA_SLOTS = _add("gauge", "replica_slots", "upstream",
    "Requests that the engine serves at once when it is full. Absent until that is known.")
SERVICE_TIME = _add("gauge", "service_time_seconds", "",
    "The engine's recent mean time on a request, less any known wait. 0 before the first.")
HEADROOM = _add("gauge", "autoscaling_headroom_ratio", "",
    "`autoscaling.headroom`.")
MIN_REPLICAS = _add("gauge", "autoscaling_min_replicas", "",
    "`autoscaling.min_replicas`.")
LEAD = _add("gauge", "autoscaling_lead_seconds", "",
    "`autoscaling.cold_start`, or else the mean that was measured. 0 with neither.")
_add("gauge", "queue_limit_requests", "",
    "`admission.max_queue`.")
_add("gauge", "queue_bytes", "",
    "The bodies of queued requests.")
_add("gauge", "queue_expected_wait_seconds", "class",
    "How long a request would queue if it came now, from the team with most waiting. "
    "Absent while the class cannot start.")
_add("gauge", "class_held", "class by",
    "1 while the class is kept from starting, by an `operator` or a `stopping_rule`.")
REFUSALS = _add("counter", "refusals_total", "class cause",
    "Requests that the sidecar's queue turned away.")
_add("gauge", "overflow_in_flight_requests", "",
    "Requests at the overflow now.")
OVERFLOW_REQUESTS = _add("counter", "overflow_requests_total", "class outcome",
    "Requests that ended at the overflow.")
OVERFLOW_CHARGE = _add("counter", "overflow_charge_total", "class currency",
    "What they cost, at the configured price.")
_add("gauge", "overflow_spent_today", "currency",
    "What counts toward the daily cap. A call of unknown cost counts as the most it could be.")
_add("gauge", "overflow_daily_cap", "currency",
    "That cap. Absent if there is none.")
_add("gauge", "overflow_capped", "",
    "1 while the cap keeps requests in the queue, or the day's spending cannot be saved.")
_add("gauge", "overflow_price_timestamp_seconds", "",
    "The date of that price.")
PRICE = _add("gauge", "price_per_second", "part currency",
    "What the upstreams cost now: `hardware`, `upkeep`, `energy_measured` and `energy_assumed`. "
    "Absent without `prices`.")
PRICE_DATE = _add("gauge", "price_timestamp_seconds", "",
    "`prices.as_of`.")
COST = _add("counter", "cost_total", "state currency",
    "What they have cost, `busy` or `idle` as they were at each scrape, without the overflow.")
RELOAD_OK = _add("gauge", "config_reload_ok", "",
    "0 if the last reload was refused, so that the file is not what is in force.")

UPSTREAM_UP = _add("gauge", "upstream_up", "upstream",
    "1 if the upstream is ready for requests.")
UPSTREAM_DRAINED = _add("gauge", "upstream_drained", "upstream",
    "1 while an operator has drained it. If it is stopped meanwhile, `upstream_up` is absent.")
UPSTREAM_IN_FLIGHT = _add("gauge", "upstream_in_flight_requests", "upstream",
    "Inference requests sent to the upstream and not yet ended.")
OUTPUT_EVENTS = _add("counter", "output_events_total", "upstream",
    "Events that held output, counted as they arrive, so that a stall shows.")
UPSTREAM_INFO = _add("gauge", "upstream_info", "upstream engine version",
    "Always 1; the labels say what the upstream is.")
MODEL_INFO = _add("gauge", "upstream_model_info", "upstream model version",
    "Always 1, for each model that the engine lists. `version` is its digest or size, if given.")
UPSTREAM_LOADING = _add("gauge", "upstream_loading", "upstream",
    "1 while the engine says that it is loading a model.")
ENGINE_RESTARTS = _add("counter", "engine_restarts_total", "upstream",
    "Times that the engine came back after being down, or was seen to have restarted.")
COLD_START = _add("histogram", "cold_start_seconds", "upstream",
    "How long the engine took to become ready, or to load a model on demand.")
ON_DEMAND_LOADS = _add("counter", "on_demand_loads_total", "upstream",
    "Times that requests waited 2 s or more for a model that Ollama did not have in memory.")
ON_DEMAND_LOAD_SECONDS = _add("counter", "on_demand_load_seconds_total", "upstream",
    "The time from such a request until its model answered, counted while it passes.")

ENGINE_WAITING = _add("gauge", "engine_waiting_requests", "upstream",
    "Requests in the engine's own queue.")
_add("gauge", "engine_running_requests", "upstream", "Requests that the engine is working on.")
_add("gauge", "engine_slots", "upstream",
    "The most requests that the engine serves at once, where it says so.")
_add("gauge", "engine_kv_cache_usage_ratio", "upstream", "Share of the KV cache in use.")
_add("counter", "engine_preemptions_total", "upstream", "Requests that the engine put back.")
_add("counter", "engine_prefix_cache_hit_tokens_total", "upstream",
    "Prompt tokens that the engine found in its cache.")
_add("counter", "engine_prefix_cache_query_tokens_total", "upstream",
    "Prompt tokens that the engine looked for in its cache.")
_add("counter", "engine_output_tokens_total", "upstream",
    "Tokens that the engine generated, for any client.")
_add("counter", "engine_queue_seconds_total", "upstream",
    "Time in its own queue, as the engine reports it.")
_add("counter", "engine_queued_requests_total", "upstream",
    "Requests whose time in its own queue the engine has reported.")
_add("gauge", "engine_loaded_model_bytes", "upstream model memory",
    "Size of each model that Ollama has loaded, in `gpu` and in `host` memory.")

_add("gauge", "gpu_info", "gpu uuid name driver", "Always 1; the labels say what the GPU is.")
_add("gauge", "gpu_memory_used_bytes", "gpu uuid", "GPU memory in use.")
_add("gauge", "gpu_memory_total_bytes", "gpu uuid", "GPU memory in all.")
_add("gauge", "gpu_process_memory_bytes", "gpu uuid pid", "GPU memory of the largest processes.")
_add("gauge", "gpu_utilization_ratio", "gpu uuid", "Share of time that any kernel was running.")
GPU_POWER = _add("gauge", "gpu_power_watts", "gpu uuid", "Power drawn.")
_add("gauge", "gpu_power_limit_watts", "gpu uuid", "The power limit in force.")
_add("counter", "gpu_energy_joules_total", "gpu uuid", "Energy used since the driver loaded.")
_add("gauge", "gpu_temperature_celsius", "gpu uuid", "Core temperature.")
_add("gauge", "gpu_throttled", "gpu uuid reason",
    "1 while clocks are held down for this reason: `power_cap`, `thermal` or `hardware`.")
_add("gauge", "gpu_fault", "gpu uuid", "1 if the GPU is lost or needs a reset.")

_add("gauge", "host_cpu_utilization_ratio", "", "Share of the host's CPU time in use.")
_add("gauge", "host_memory_used_bytes", "", "Host memory that is not available to programs.")
_add("gauge", "host_memory_total_bytes", "", "Host memory in all.")
_add("gauge", "event_loop_lag_seconds", "",
    "The longest recent delay of the sidecar's event loop, which bounds its timing error.")
_add("counter", "relayed_bytes_total", "direction",
    "Body bytes of ended exchanges, `request` and `response`, on any route.")
_add("gauge", "probe_up", "probe",
    "1 if the probe's last reading is good and fresh. Absent when there is nothing to probe.")
_add("gauge", "probe_duration_seconds", "probe",
    "How long the probe's last reading took.")

_add("gauge", "exporter_up", "exporter",
    "1 unless the last write failed, for `journal`, `otlp_traces`, `otlp_metrics`, `webhook` and"
    " `fleet`.")
_add("counter", "exporter_written_total", "exporter",
    "Rows, spans, exports or messages that were written.")
_add("counter", "exporter_dropped_total", "exporter",
    "Rows, spans, exports or messages that were lost.")
_add("gauge", "journal_size_bytes", "", "Size of the journal on disk.")

HTTP_REQUESTS = _add("counter", "http_requests_total", "method code",
    "Requests to routes that are not inference, by class of status.")
WORKAROUNDS = _add("counter", "incidents_total", "kind",
    "Things that the sidecar worked around.")
FAULTS = _add("counter", "faults_total", "component",
    "The sidecar's own faults, each of them a bug to report.")
BUILD_INFO = _add("gauge", "build_info", "version",
    "Always 1; the label is the sidecar's version.")
# fmt: on
