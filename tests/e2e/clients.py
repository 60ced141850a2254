"""The official clients, and checks of what the sidecar made of their last request."""

from functools import cached_property

import anthropic
import httpx
import ollama
import openai

MODEL = "smollm2"
STORY = [{"role": "user", "content": "Tell me a long story about a lighthouse."}]
_TOKEN_TYPES = ("input_uncached", "input_cached", "output_answer", "output_reasoning")


class Clients:
    """None of them retries, because a retry would hide a failure."""

    def __init__(self, sidecar):
        self.sidecar = sidecar
        self._headers = None
        self._tokens_before = None
        self._options = {
            "event_hooks": {"request": [self._before], "response": [self._after]},
            "trust_env": False,
            "timeout": 60,
        }

    @cached_property
    def openai(self):
        http = openai.DefaultHttpxClient(**self._options)
        url = f"{self.sidecar.url}/v1"
        return openai.OpenAI(base_url=url, api_key="none", max_retries=0, http_client=http)

    @cached_property
    def anthropic(self):
        http = anthropic.DefaultHttpxClient(**self._options)
        url = self.sidecar.url
        return anthropic.Anthropic(base_url=url, api_key="none", max_retries=0, http_client=http)

    @cached_property
    def ollama(self):
        return ollama.Client(self.sidecar.url, **self._options)

    @cached_property
    def http(self):
        return httpx.Client(base_url=self.sidecar.url, **self._options)

    def close(self):
        for name in {"openai", "anthropic", "ollama", "http"} & vars(self).keys():
            getattr(self, name).close()

    def record(self):
        return self.sidecar.record(self._headers)

    def reported(self, input_tokens, output_tokens, cached_tokens=0):
        """The last record, once its counts and /metrics are found to equal the server's own."""
        record = self.record()
        assert record["token_source"] == "reported"
        assert input_tokens > 0
        recorded = [record[f"{kind}_tokens"] or 0 for kind in ("input", "output", "cached")]
        assert recorded == [input_tokens, output_tokens, cached_tokens]
        uncached, cached, answer, reasoning = (
            now - before for now, before in zip(self._tokens(), self._tokens_before, strict=True)
        )
        assert [uncached + cached, answer + reasoning, cached] == recorded
        return record

    def reported_usage(self, usage):
        """`reported`, for the `usage` of an OpenAI completion."""
        cached = usage.prompt_tokens_details and usage.prompt_tokens_details.cached_tokens
        return self.reported(usage.prompt_tokens, usage.completion_tokens, cached or 0)

    def _tokens(self):
        counters = [s for s in self.sidecar.metrics() if s.name == "llm_sidecar_tokens_total"]
        return [sum(s.value for s in counters if s.labels["type"] == t) for t in _TOKEN_TYPES]

    def _before(self, request):
        self._tokens_before = self._tokens()

    def _after(self, response):
        self._headers = response.headers


def assert_answered(record, *, stream):
    """Completed, with the times that such a request has, in the only order they can be in."""
    assert (record["outcome"], record["status"], record["stream"]) == ("completed", 200, stream)
    if stream:
        assert 0 < record["first_token_s"] <= record["first_usable_s"] <= record["final_s"]
    else:
        assert (record["first_token_s"], record["tpot_s"], record["silence_s"]) == (None,) * 3
        assert 0 < record["first_usable_s"] == record["final_s"]
    assert record["final_s"] <= record["ended_s"]
