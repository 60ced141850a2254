"""The requests that the tests, the recorder and the benchmark send to real vLLM."""

import random

from benchmarks.vllm_server import MODEL
from benchmarks.wait_estimate import WORDS

PATHS = {
    "chat": "/v1/chat/completions",
    "completions": "/v1/completions",
    "responses": "/v1/responses",
    "messages": "/v1/messages",
}
STORY = "Once upon a time, there was a lighthouse"
USAGE = {"stream_options": {"include_usage": True}}
_CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
_TOOLS = {
    "chat": {"type": "function", "function": {"name": "weather", "parameters": _CITY}},
    "responses": {"type": "function", "name": "weather", "parameters": _CITY},
    "messages": {"name": "weather", "input_schema": _CITY},
}
TOOL_APIS = list(_TOOLS)


def body(api, prompt=STORY, tokens=6, stream=False, **extra):
    """`prompt` is a text, or a list of turns."""
    turns = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
    fields = {
        "chat": {"messages": turns, "max_tokens": tokens},
        "completions": {"prompt": prompt, "max_tokens": tokens},
        "responses": {"input": prompt, "max_output_tokens": tokens},
        "messages": {"messages": turns, "max_tokens": tokens},
    }[api]
    return {"model": MODEL, "temperature": 0, "stream": stream, **fields, **extra}


def tool_call(api, stream):
    """The model was not trained to call tools, so it is shown two calls to copy."""
    turns = []
    for city in ("Lima", "Cairo"):
        call = f'{{"name": "weather", "arguments": {{"city": "{city}"}}}}'
        turns.append({"role": "user", "content": f"Weather in {city}?"})
        turns.append({"role": "assistant", "content": f"<tool_call>\n{call}\n</tool_call>"})
    turns.append({"role": "user", "content": "Weather in Tokyo?"})
    return body(api, turns, 48, stream, tools=[_TOOLS[api]])


def long_prompt(seed):
    """About 760 tokens, whose start no other seed's shares."""
    return " ".join([seed, *random.Random(seed).choices(WORDS, k=690)])


def burst(stream, **extra):
    """Eight of one size, so that on two slots they run in four rounds."""
    prompts = (f"Tell me a long story about cat number {number}." for number in range(8))
    return [body("chat", prompt, 16, stream, ignore_eos=True, **extra) for prompt in prompts]
