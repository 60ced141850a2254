"""One file for each dialect. `tests/stream/test_dialects.py` runs them all through one suite.

To add one, subclass `Dialect`, list it in `DIALECTS` and in the config's `DialectName`, give its
paths in `stream/routes.py`, and add a writer of its events to `tests/stream/writers.py`.
"""

from sidecar.stream.dialects.anthropic import Anthropic
from sidecar.stream.dialects.base import Dialect
from sidecar.stream.dialects.llamacpp import LlamaCpp
from sidecar.stream.dialects.ollama import Ollama
from sidecar.stream.dialects.opaque import Opaque
from sidecar.stream.dialects.openai_chat import OpenAIChat
from sidecar.stream.dialects.openai_completions import OpenAICompletions
from sidecar.stream.dialects.openai_embeddings import OpenAIEmbeddings
from sidecar.stream.dialects.openai_responses import OpenAIResponses
from sidecar.stream.dialects.sglang import SGLang
from sidecar.stream.dialects.tgi import Tgi

DIALECTS: dict[str, type[Dialect]] = {
    dialect.name: dialect
    for dialect in (
        OpenAIChat,
        OpenAICompletions,
        OpenAIResponses,
        OpenAIEmbeddings,
        Anthropic,
        Ollama,
        LlamaCpp,
        Tgi,
        SGLang,
        Opaque,
    )
}
