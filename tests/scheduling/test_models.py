import pytest

from sidecar.config import parse_config
from sidecar.observers import ABSENT, ModelList
from sidecar.scheduling.models import ModelDirectory

CLOSED = ModelList("vllm", None)


def lists(engine, *names):
    return ModelList(engine, frozenset(names))


X, Y, LLAMA = lists("vllm", "x"), lists("vllm", "y"), lists("llamacpp", "x")
OLLAMA = lists("ollama", "Qwen:latest", "qwen:7b")


def serving(model, *listed, **configured):
    by_name = dict(zip("abc", listed, strict=False))
    upstreams = [{"url": "http://e", "name": n, "models": configured.get(n)} for n in by_name]
    found = ModelDirectory(parse_config({"upstreams": upstreams}).upstreams, by_name).serving(model)
    return "any" if found is None else "".join(sorted(found))


@pytest.mark.parametrize(
    ("model", "listed", "expected"),
    [
        ("other", [X], "any"),
        ("other", [X, X], "any"),
        ("other", [CLOSED, CLOSED], "any"),
        ("other", [LLAMA, LLAMA], "any"),
        ("other", [lists("llamacpp", "/a/x.gguf"), lists("llamacpp", "/b/x.gguf")], "any"),
        ("other", [LLAMA, ABSENT], "any"),
        ("other", [LLAMA, None], "b"),
        ("other", [LLAMA, CLOSED], "b"),
        ("other", [X, ABSENT], "b"),
        ("other", [LLAMA, OLLAMA], ""),
        ("x", [X, CLOSED], "a"),
        ("x", [X, Y, X], "ac"),
        ("X", [X, Y], ""),
        ("x", [X, lists("vllm", "x", "adapter")], "any"),
        ("adapter", [X, lists("vllm", "x", "adapter")], "b"),
        ("QWEN", [X, OLLAMA], "b"),
        ("library/qwen:7B", [X, OLLAMA], "b"),
        ("qwen:1b", [X, OLLAMA], ""),
        (None, [OLLAMA, X, Y], "b"),
        (None, [X, Y, X], "ac"),
    ],
)
def test_where_a_model_goes(model, listed, expected):
    assert serving(model, *listed) == expected


def test_the_config_replaces_an_upstreams_list():
    assert [serving(model, X, Y, b=["z"]) for model in "yz"] == ["", "b"]
    assert [serving(model, LLAMA, Y, a=["*"]) for model in "yz"] == ["b", "a"]
    assert serving("y", LLAMA, ABSENT, b=["y"]) == "b"
