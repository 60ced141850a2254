import json
import sys

import pytest

from sidecar.planning.errors import InputError
from sidecar.planning.evidence.commands import Shell
from sidecar.planning.evidence.plan import QualitySpec
from sidecar.planning.evidence.samples import SampleSet
from tests.planning.evidence.plans import write_lines

PERSON = {"required": ["age"], "properties": {"age": {"$ref": "#/$defs/n"}}}
PERSON["$defs"] = {"n": {"type": "integer"}}


@pytest.fixture
def read(tmp_path):
    def read(*lines, timeout=60, **settings):
        if lines:
            write_lines(tmp_path / "s.jsonl", lines)
        return SampleSet(
            QualitySpec(samples="s.jsonl", floor=0.5, **settings), Shell(tmp_path, timeout)
        )

    return read


@pytest.mark.parametrize(
    ("check", "output", "failure"),
    [
        ({"match": "Paris"}, " Paris\n", None),
        ({"match": "Paris"}, "Not Paris", "match"),
        ({"match": 0}, "0", None),
        ({"regex": r"(?i)\bparis\b"}, "It is PARIS.", None),
        ({"regex": "^Paris"}, "It is Paris", "regex"),
        ({"json_schema": PERSON}, '{"age": 3}', None),
        ({"json_schema": PERSON}, '{"age": "3"}', "json_schema"),
        ({"json_schema": PERSON}, 'Here: {"age": 3}', "not_json"),
        ({"json_schema": {}}, "NaN", "not_json"),
        ({"match": "a", "regex": "b"}, "a", "regex"),
    ],
)
def test_an_output_is_checked(read, check, output, failure):
    found = read({"prompt": "p", **check})
    assert found.failure(found.samples[1], output) == failure


def test_a_command_gets_the_output_as_data(read, tmp_path):
    output = "$(touch ran); `touch ran` '\"\n"
    command = ['cat > got; printf %s "$EVIDENCE_EXPECTED" > expected']
    found = read({"prompt": "p", "expected": {"a": "$(touch ran)"}}, command=command)
    assert found.failure(found.samples[1], output) is None
    assert (tmp_path / "got").read_text() == output
    assert json.loads((tmp_path / "expected").read_text()) == {"a": "$(touch ran)"}
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("command", "timeout", "failure"),
    [
        ([sys.executable, "-c", "raise SystemExit(1)"], 60, "command"),
        (["no-such-program"], 60, "check_broke"),
        (["no-such-program", "x"], 60, "check_broke"),
        (["sleep 1000"], 0.01, "check_broke"),
    ],
)
def test_a_broken_command_is_told_from_a_wrong_output(read, command, timeout, failure):
    found = read({"prompt": "p"}, command=command, timeout=timeout)
    assert found.failure(found.samples[1], "x") == failure


def test_repeats_are_one_sample_that_must_pass_every_check(read):
    found = read(
        {"prompt": "Say  A", "regex": "a"},
        {"messages": [{"role": "user", "content": "say a "}], "regex": "b"},
        {"prompt": "Say B", "regex": "b"},
    )
    assert {first: len(lines) for first, lines in found.samples.items()} == {1: 2, 3: 1}
    assert [found.failure(found.samples[1], o) for o in ("a", "ab")] == ["regex", None]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_is_read(read, tmp_path, encoding):
    text = '{"prompt": "é\u2028", "match": "a"}\r\n\r\n{"prompt": "b", "match": "b"}\r\n'
    (tmp_path / "s.jsonl").write_bytes(text.encode(encoding))
    assert [(n, line.messages[0]["content"]) for n, [line] in read().samples.items()] == [
        (1, "é\u2028"),
        (3, "b"),
    ]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("private", "each line is one sample"),
        ({"prompt": "private"}, "has no check"),
        ({"match": "private"}, "needs either prompt or messages"),
        ({"promt": "private"}, "unknown field `promt`"),
        ({"prompt": ["private"], "match": "a"}, r"\$.prompt"),
        ({"prompt": "p", "regex": "(private"}, "regex is not valid"),
        ({"prompt": "p", "json_schema": {"type": "private"}}, "not a valid JSON schema"),
        ({"prompt": "p", "json_schema": {"items": {"$ref": "private.json"}}}, "nothing is fetched"),
    ],
)
def test_a_bad_line_is_named_and_not_quoted(read, line, message):
    with pytest.raises(InputError, match=f"s.jsonl:2: .*{message}") as refused:
        read({"prompt": "p", "match": "a"}, line)
    assert "private" not in str(refused.value).partition("s.jsonl")[2]


def test_a_reference_to_a_file_that_exists_is_not_followed(read, tmp_path):
    (other := tmp_path / "other.json").write_text("{}")
    with pytest.raises(InputError, match="nothing is fetched"):
        read({"prompt": "p", "json_schema": {"$ref": other.as_uri()}})


def test_a_digest_pins_the_samples(read):
    assert read(sha256="0" * 64).samples == {}
    digest = read({"prompt": "p", "match": "a"}).sha256
    assert read(sha256=digest).sha256 == digest
    with pytest.raises(InputError, match="not the file whose sha256"):
        read({"prompt": "q", "match": "a"}, sha256=digest)
