"""Names from the OpenTelemetry semantic conventions, version 1.41.0.

Nothing under `gen_ai.` is stable, and the Python constants for it are deprecated, so the names are
written out here and nowhere else. What no convention covers goes under `llm_sidecar.`.
"""

SCHEMA_URL = "https://opentelemetry.io/schemas/1.41.0"
SCOPE = SERVICE = "llm-slo-sidecar"
OWN = "llm_sidecar."

REQUEST_DURATION = "gen_ai.server.request.duration"
TIME_TO_FIRST_TOKEN = "gen_ai.server.time_to_first_token"
TIME_PER_OUTPUT_TOKEN = "gen_ai.server.time_per_output_token"

OPERATION = "gen_ai.operation.name"
PROVIDER = "gen_ai.provider.name"
REQUEST_MODEL = "gen_ai.request.model"
REQUEST_STREAM = "gen_ai.request.stream"
RESPONSE_MODEL = "gen_ai.response.model"
FINISH_REASONS = "gen_ai.response.finish_reasons"
INPUT_TOKENS = "gen_ai.usage.input_tokens"
CACHED_TOKENS = "gen_ai.usage.cache_read.input_tokens"
OUTPUT_TOKENS = "gen_ai.usage.output_tokens"
REASONING_TOKENS = "gen_ai.usage.reasoning.output_tokens"

ERROR_TYPE = "error.type"
HTTP_METHOD = "http.request.method"
HTTP_RESEND_COUNT = "http.request.resend_count"
HTTP_ROUTE = "http.route"
HTTP_STATUS = "http.response.status_code"
URL_PATH = "url.path"
URL_SCHEME = "url.scheme"
METRIC_OVERFLOW = "otel.metric.overflow"
SERVICE_NAME = "service.name"
SERVICE_VERSION = "service.version"


def operation(dialect: str, route: str) -> str:
    if dialect == "openai_embeddings" or route in ("/api/embed", "/api/embeddings"):
        return "embeddings"
    if (
        dialect in ("openai_chat", "openai_responses", "anthropic", "cohere")
        or route == "/api/chat"
    ):
        return "chat"
    return "generate_content" if dialect == "opaque" else "text_completion"
