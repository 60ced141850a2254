"""Writes the same story in each dialect's own words, as its engine would send it.

A writer serves one response. Each method returns the bytes of one read.
"""

# ruff: noqa: RUF012

from tests.stream.drive import DONE, NDJSON, SSE, dump, line, named, sse

MESSAGES = [{"role": "user", "content": "What is the capital of France?"}]
PROMPT = "The capital of France is"
SCHEMA = {"type": "object"}
INPUT_TOKENS, OUTPUT_TOKENS = 31, 9


def chat(finish=None, index=0, **delta):
    return sse({"choices": [{"index": index, "delta": delta, "finish_reason": finish}]})


def call(arguments, index=0, name=None):
    return {"index": index, "function": {"name": name, "arguments": arguments}}


def counts(prompt=INPUT_TOKENS, completion=OUTPUT_TOKENS, **details):
    return {"prompt_tokens": prompt, "completion_tokens": completion, **details}


def usage(*arguments, **details):
    return sse({"choices": [], "usage": counts(*arguments, **details)})


class Writer:
    content_type = SSE
    # What the dialect calls a natural end, and the token limit.
    stop, length = "stop", "length"

    def request(self, stream, wants_json=False):
        return {**self.fields, "stream": stream, **(self.json_fields if wants_json else {})}

    def opening(self):
        """Whatever may come first that is not output."""
        return b": keep-alive\n\n"

    def error(self):
        return sse({"error": {"message": "boom", "type": "server_error", "code": 500}})


class Chat(Writer):
    name, path = "openai_chat", "/v1/chat/completions"
    fields = {"model": "m", "messages": MESSAGES}
    json_fields = {"response_format": {"type": "json_object"}}

    def opening(self):
        return chat(role="assistant", content="") + super().opening() + chat(content=None)

    def text(self, text):
        return chat(content=text)

    def reasoning(self, text):
        return chat(reasoning=text)

    def call_start(self):
        return chat(tool_calls=[call("", name="weather")])

    def arguments(self, text):
        return chat(tool_calls=[call(text)])

    def end(self, reason):
        return chat(reason) + usage() + DONE

    def body(self, reason, text, reasoning=None, arguments=None):
        calls = None if arguments is None else [{"function": {"name": "f", "arguments": arguments}}]
        message = {"content": text, "reasoning": reasoning, "tool_calls": calls}
        return dump({"choices": [{"message": message, "finish_reason": reason}], "usage": counts()})


class Completions(Writer):
    name, path = "openai_completions", "/v1/completions"
    fields = {"model": "m", "prompt": PROMPT}
    json_fields = Chat.json_fields

    def text(self, text, index=0, finish=None):
        return sse({"choices": [{"index": index, "text": text, "finish_reason": finish}]})

    def end(self, reason):
        return self.text("", finish=reason) + usage() + DONE

    def body(self, reason, text):
        return dump({"choices": [{"text": text, "finish_reason": reason}], "usage": counts()})


class Responses(Writer):
    name, path = "openai_responses", "/v1/responses"
    stop, length = "completed", "max_output_tokens"
    fields = {"model": "m", "input": PROMPT}
    json_fields = {"text": {"format": {"type": "json_schema", "schema": SCHEMA}}}

    def __init__(self):
        self._text = self._reasoning = ""
        self._arguments = None

    def opening(self):
        created = named("response.created", response={"status": "in_progress", "output": []})
        return created + named("response.output_item.added", item={"type": "message"})

    def text(self, text):
        self._text += text
        return named("response.output_text.delta", item_id="a", delta=text)

    def reasoning(self, text):
        self._reasoning += text
        return named("response.reasoning_text.delta", item_id="r", delta=text)

    def call_start(self):
        self._arguments = ""
        item = {"type": "function_call", "id": "c", "name": "weather", "arguments": ""}
        return named("response.output_item.added", item=item)

    def arguments(self, text):
        self._arguments += text
        return named("response.function_call_arguments.delta", item_id="c", delta=text)

    def end(self, reason):
        response = self._response(reason, self._text, self._reasoning, self._arguments)
        repeated = named("response.output_text.done", text=self._text)
        return repeated + named(f"response.{response['status']}", response=response)

    def error(self):
        error = {"code": "server_error", "message": "boom"}
        return named("response.failed", response={"status": "failed", "error": error})

    def body(self, reason, text, reasoning=None, arguments=None):
        return dump(self._response(reason, text, reasoning, arguments))

    def _response(self, reason, text, reasoning, arguments):
        items = [
            reasoning and {"type": "reasoning", "content": [{"text": reasoning}], "summary": []},
            text and {"type": "message", "content": [{"type": "output_text", "text": text}]},
            arguments is not None and {"type": "function_call", "id": "c", "arguments": arguments},
        ]
        return {
            "status": "completed" if reason == self.stop else "incomplete",
            "incomplete_details": None if reason == self.stop else {"reason": reason},
            "output": [item for item in items if item],
            "usage": {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS},
        }


class Anthropic(Writer):
    name, path = "anthropic", "/v1/messages"
    stop, length = "end_turn", "max_tokens"
    fields = {"model": "m", "messages": MESSAGES}
    json_fields = {"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}}

    def opening(self, **cache):
        usage = {"input_tokens": INPUT_TOKENS, "output_tokens": 1, **cache}
        start = named("message_start", message={"content": [], "usage": usage})
        return start + named("ping") + self.block(0, type="text", text="")

    def block(self, index, **block):
        return named("content_block_start", index=index, content_block=block)

    def delta(self, index, **delta):
        return named("content_block_delta", index=index, delta=delta)

    def text(self, text):
        return self.delta(0, type="text_delta", text=text)

    def reasoning(self, text):
        return self.delta(1, type="thinking_delta", thinking=text)

    def call_start(self):
        return self.block(2, type="tool_use", name="weather", input={})

    def arguments(self, text):
        return self.delta(2, type="input_json_delta", partial_json=text)

    def end(self, reason, **more):
        usage = {"input_tokens": None, "output_tokens": OUTPUT_TOKENS, **more}
        last = named("message_delta", delta={"stop_reason": reason}, usage=usage)
        return named("content_block_stop", index=0) + last + named("message_stop")

    def error(self):
        return named("error", error={"type": "api_error", "message": "boom"})

    def body(self, reason, text, reasoning=None, arguments=None):
        blocks = [
            reasoning and {"type": "thinking", "thinking": reasoning},
            text and {"type": "text", "text": text},
            # Always an object, even when the call was cut.
            arguments is not None and {"type": "tool_use", "name": "f", "input": {"city": "P"}},
        ]
        usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
        return dump({"content": [b for b in blocks if b], "stop_reason": reason, "usage": usage})


class OllamaChat(Writer):
    name, path, content_type = "ollama", "/api/chat", NDJSON
    fields = {"model": "m", "messages": MESSAGES}
    json_fields = {"format": "json"}

    def opening(self):
        return self.text("")

    def text(self, text):
        return line({**self.output(text), "done": False})

    def reasoning(self, text):
        return line({**self.output("", thinking=text), "done": False})

    def end(self, reason):
        return self.body(reason, "") + b"\n"

    def error(self):
        return line({"error": "boom"})

    def body(self, reason, text, reasoning=None):
        usage = {"prompt_eval_count": INPUT_TOKENS, "eval_count": OUTPUT_TOKENS}
        output = self.output(text, thinking=reasoning)
        return dump({**output, "done": True, "done_reason": reason, **usage})

    def output(self, text, **more):
        return {"message": {"role": "assistant", "content": text, **more}}


class OllamaGenerate(OllamaChat):
    path = "/api/generate"
    fields = {"model": "m", "prompt": PROMPT}

    def output(self, text, **more):
        return {"response": text, **more}


class LlamaCpp(Writer):
    name, path = "llamacpp", "/completion"
    stop, length = "eos", "limit"
    fields = {"prompt": PROMPT}
    json_fields = {"json_schema": SCHEMA}

    def opening(self):
        progress = {"total": INPUT_TOKENS, "cache": 0, "processed": 8}
        return sse({"content": "", "tokens": [0], "stop": False, "prompt_progress": progress})

    def text(self, text, index=0):
        return sse({"index": index, "content": text, "stop": False})

    def end(self, reason, index=0):
        return b"data: %s\n\n" % self.body(reason, "", index)

    def body(self, reason, text, index=0):
        timings = {"prompt_n": INPUT_TOKENS - 7, "cache_n": 7, "predicted_n": OUTPUT_TOKENS}
        ending = {"stop": True, "stop_type": reason, "tokens_cached": 39, "timings": timings}
        return dump({"index": index, "content": text, "prompt": PROMPT, **ending})


class Tgi(Writer):
    name, path = "tgi", "/"
    stop = "eos_token"
    fields = {"inputs": PROMPT}
    json_fields = {"parameters": {"grammar": {"type": "json", "value": SCHEMA}}}
    _text = ""

    def text(self, text):
        self._text += text
        return self.event(text)

    def event(self, text, special=False, **more):
        token = {"id": 1, "text": text, "logprob": None, "special": special}
        return b"data:%s\n\n" % dump({"token": token, "generated_text": None, **more})

    def end(self, reason):
        return self.event("</s>", True, generated_text=self._text, details=self._details(reason))

    def last_text(self, text, reason):
        return self.event(text, generated_text=self._text + text, details=self._details(reason))

    def error(self):
        return sse({"error": "Request failed during generation: boom", "error_type": "generation"})

    def body(self, reason, text):
        return dump([{"generated_text": text, "details": self._details(reason)}])

    def _details(self, reason):
        usage = {"input_length": INPUT_TOKENS, "generated_tokens": OUTPUT_TOKENS}
        return {"finish_reason": reason, **usage}


class SGLang(Writer):
    name, path = "sglang", "/generate"
    fields = {"text": PROMPT}
    json_fields = {"sampling_params": {"json_schema": '{"type": "object"}'}}
    cumulative = True
    _text, _tokens = "", 0

    def text(self, text):
        self._text += text
        self._tokens += 1
        return sse(self.document(self._text if self.cumulative else text, self._tokens))

    def end(self, reason):
        text = self._text if self.cumulative else ""
        return sse(self.document(text, OUTPUT_TOKENS, {"type": reason})) + DONE

    def error(self):
        return super().error() + DONE

    def body(self, reason, text):
        return dump(self.document(text, OUTPUT_TOKENS, {"type": reason}))

    @staticmethod
    def document(text, tokens, finish=None, **more):
        meta = {"finish_reason": finish, **counts(completion=tokens), "cached_tokens": 0}
        return {"text": text, "meta_info": meta, **more}


class SGLangIncremental(SGLang):
    cumulative = False


class Embeddings(Writer):
    name, path = "openai_embeddings", "/v1/embeddings"
    fields = {"model": "m", "input": PROMPT}

    def body(self, reason, text):
        return dump({"data": [{"embedding": [0.5, -1]}], "usage": {"prompt_tokens": INPUT_TOKENS}})


class Opaque(Writer):
    name, path = "opaque", "/v2/models/m/generate_stream"
    fields = {"text_input": PROMPT}

    def body(self, reason, text):
        return dump({"text_output": text})


GENERATING = [
    *(Chat, Completions, Responses, Anthropic, OllamaChat, OllamaGenerate),
    *(LlamaCpp, Tgi, SGLang, SGLangIncremental),
]
EVERY = [*GENERATING, Embeddings, Opaque]
