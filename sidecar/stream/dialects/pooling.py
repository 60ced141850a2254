"""Routes that answer as embeddings do, with numbers and no text: rerank, score, classify, pool."""

from typing import Any

from sidecar.stream.ask import dig
from sidecar.stream.dialects.base import Payload, as_list
from sidecar.stream.dialects.openai_embeddings import OpenAIEmbeddings
from sidecar.stream.errors import failure_of_event, is_bare_error
from sidecar.stream.json_text import Decoder, json_or_text
from sidecar.stream.reply import Usage

_MAX_ERROR_BYTES = 4096
_INPUTS = (
    *("text", "texts", "input_ids", "query", "queries", "documents", "items"),
    *("text_1", "text_2", "data_1", "data_2"),
)


class Pooled(Payload):
    """Each route has its own name for the results, so they are skipped."""

    model: str | None = None
    usage: Any = None
    meta: Any = None
    meta_info: Any = None
    error: Any = None

    def input_tokens(self) -> int | None:
        return _first_count(
            dig(self.usage, "prompt_tokens"),
            dig(self.usage, "input_tokens"),
            dig(self.usage, "total_tokens"),
            dig(self.meta, "billed_units", "input_tokens"),
            dig(self.meta_info, "prompt_tokens"),
        )


_DECODER: Decoder[Pooled | list[Pooled]] = Decoder(Pooled | list[Pooled])


class Pooling(OpenAIEmbeddings):
    prompt_fields = (*OpenAIEmbeddings.prompt_fields, *_INPUTS)

    def _read_objects(self, data: bytes) -> None:
        # Any object would pass for results. The reader judges an error that is left unread.
        if len(data) <= _MAX_ERROR_BYTES and is_bare_error(json_or_text(data)):
            return
        reply, parts = self.reply, as_list(_DECODER.decode(data))
        for part in parts:
            self.reply.note_model(part.model)
            if part.error:
                reply.fail(failure_of_event(part.error))
                return
        reply.result()
        output = sum(_first_count(dig(part.usage, "completion_tokens")) or 0 for part in parts)
        reply.report(Usage(sum(part.input_tokens() or 0 for part in parts) or None, output=output))
        reply.close()


def _first_count(*values: Any) -> int | None:
    return next((value for value in values if type(value) is int and value > 0), None)
