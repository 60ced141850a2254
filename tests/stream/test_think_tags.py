"""Reasoning inside the text. Texts come at 1 s, 2 s, ..., so a time names a text."""

import pytest

from sidecar.ledger.outcome import CLIENT_LEFT
from tests.stream.drive import DONE, Driver, expect
from tests.stream.writers import Chat, Completions, call, chat

each_pair = pytest.mark.parametrize(
    ("opening", "closing"),
    [
        ("<think>", "</think>"),
        ("<thought>", "</thought>"),
        ("[THINK]", "[/THINK]"),
        ("<seed:think>", "</seed:think>"),
        ("<mm:think>", "</mm:think>"),
        ("◁think▷", "◁/think▷"),
        ("<|channel>", "<channel|>"),
        ("<|channel|>analysis<|message|>", "<|channel|>final<|message|>"),
    ],
)


def say(driver, *texts, finish="stop", model="m", stop=None):
    reads = [text if isinstance(text, bytes) else chat(content=text) for text in texts]
    end = [] if stop else [chat(finish) + DONE]
    return driver.play(Chat.path, {"model": model}, reads + end, stop=stop)


def configured(reasoning):
    return Driver(models={"m": {"reasoning": reasoning}})


@pytest.fixture
def learned():
    driver = Driver()
    say(driver, "Hm</think>Paris")
    return driver


@each_pair
@pytest.mark.parametrize("opened_by", ["model", "template", "configured template"])
def test_tags_split_at_every_offset(opening, closing, opened_by):
    thought = f"\n{opening if opened_by == 'model' else ''}a < b{closing}\n\n"
    for offset in range(len(thought) + 1):
        driver = configured("preopened" if opened_by == "configured template" else "auto")
        record = say(driver, thought[:offset], thought[offset:], "Paris")
        expect(record, outcome="completed", first_usable_s=3)
    expect(say(Driver(), *thought, "Paris"), first_token_s=1, first_usable_s=len(thought) + 1)


@each_pair
def test_a_block_with_no_answer_after_it_is_unusable(opening, closing):
    expect(say(Driver(), opening, "Hm", finish="length"), cause="reasoning_only")
    expect(say(Driver(), opening, "Hm", closing, "\n"), cause="reasoning_only")


def test_only_its_own_tag_closes_a_block():
    expect(say(Driver(), "<think>", "Mistral uses [/THINK]", " so", "</think>A"), first_usable_s=4)


def test_an_answer_may_share_an_event_with_the_closing_tag():
    expect(say(Driver(), "<think>Hm</thi", "nk>Paris", "."), first_usable_s=2)


@pytest.mark.parametrize("texts", [["<"], ["[", "1]"], ["<", "t", "able>"], ["<thin"]])
def test_an_answer_that_starts_like_a_tag_is_usable_from_its_first_text(texts):
    expect(say(Driver(), *texts), outcome="completed", first_usable_s=1)


def test_an_answer_about_tags_is_an_answer():
    driver = Driver()
    expect(say(driver, "Write ", "<think>", "x", "</think>", " first"), first_usable_s=1)
    expect(say(driver, "Hm", finish="length"), outcome="completed")


@pytest.mark.parametrize(
    "texts",
    [
        ["It", " ends", " with ", "</think>", " as", " a", " rule"],
        ["It", " is", " `", "</think>", "`"],
        ["The tag </think> closes it"],
        ["It", " is ", "</", "think", ">"],
        ["It is", "</think>", "."],
    ],
)
def test_a_closing_tag_in_a_sentence_closes_nothing_and_teaches_nothing(texts):
    driver = Driver()
    expect(say(driver, *texts), outcome="completed", first_usable_s=1)
    record = say(driver, "Paris", finish="length")
    expect(record, outcome="completed", first_usable_s=1, reasoning_tokens=None)


@pytest.mark.parametrize("tag", ["thinking", "reasoning"])
def test_common_words_are_tags_only_when_the_text_opens_with_them(tag):
    expect(say(Driver(), "<", tag, ">", "Hm", f"</{tag}>", "Paris"), first_usable_s=6)
    expect(say(Driver(), "Hm", f"</{tag}>", "Paris"), first_usable_s=1)


@pytest.mark.parametrize("thought", ["We need", " we need"])
def test_harmony_without_its_special_tokens(thought):
    driver = Driver()
    record = say(driver, "analysis", thought, " to", "assistant", "final", "Paris")
    expect(record, outcome="completed", first_token_s=1, first_usable_s=6)
    expect(say(driver, "Paris", finish="length"), outcome="completed")
    expect(say(driver, "analysis", "We need", finish="length"), cause="reasoning_only")


@pytest.mark.parametrize("texts", [["analysis", " shows"], ["a", " cat"], ["analysis"]])
@pytest.mark.parametrize("finish", ["stop", "length"])
def test_an_answer_may_begin_as_harmony_does(texts, finish):
    expect(say(Driver(), *texts, finish=finish), outcome="completed", first_usable_s=1)


@pytest.mark.parametrize(
    "head",
    [
        "<|channel|>analysis<|message|>Hm<|end|><|start|>assistant<|channel|>commentary "
        "to=functions.look_up <|constrain|>json<|message|>",
        "<|channel|>analysis<|message|>Hm<|end|><|start|>assistant to=functions.look_up"
        "<|channel|>commentary json<|message|>",
        "<|channel|>commentary to=functions.look_up<|message|>",
        "analysisHm.assistantcommentary to=functions.look_up json",
    ],
)
def test_a_harmony_call_is_usable_once_it_is_whole(head):
    expect(say(Driver(), head, '{"a":', " 1}"), outcome="completed", cause=None, first_usable_s=3)
    expect(
        say(Driver(), *head, '{"a":', finish="length"), outcome="unusable", cause="tool_call_cut"
    )


def test_a_first_letter_is_usable_at_once():
    expect(say(Driver(), "a", stop=CLIENT_LEFT), outcome="cancelled", first_usable_s=1)


def test_none_reads_no_tags():
    expect(say(configured("none"), "<think>", "Hm"), outcome="completed", first_usable_s=1)


@pytest.mark.parametrize("finish", ["stop", "length"])
@pytest.mark.parametrize("text", ["Hm", "<"])
def test_a_configured_preopened_model_must_close_its_tag(finish, text):
    expect(say(configured("preopened"), text, finish=finish), cause="reasoning_only")


def test_a_reasoning_field_means_that_the_engine_closed_the_tag():
    expect(say(configured("preopened"), chat(reasoning="Hm"), "Paris"), first_usable_s=2)


def test_a_learned_model_is_reasoning_from_its_first_token(learned):
    expect(say(learned, "Hm", finish="length"), outcome="unusable", cause="reasoning_only")
    expect(say(learned, "Hm", stop=CLIENT_LEFT), outcome="abandoned")
    expect(say(learned, "Hm", "</think>", "Paris"), first_usable_s=3)


def test_what_is_learned_holds_for_one_model_on_one_route(learned):
    expect(say(learned, "Hm", finish="length", model="other"), outcome="completed")
    reads = [Completions().text("Hm", finish="length")]
    expect(learned.play(Completions.path, {"model": "m"}, reads), outcome="completed")


def test_a_learned_model_that_stops_with_no_tag_was_answering(learned):
    expect(say(learned, "\n", "Paris", "."), outcome="completed", first_usable_s=2)
    expect(say(learned, "Hm", finish="length"), outcome="completed")


@pytest.mark.parametrize(("text", "cause"), [("[1]", None), ("[1,", "json_cut")])
def test_json_from_a_learned_model_that_was_answering_is_still_checked(learned, text, cause):
    request = {"model": "m", **Chat.json_fields}
    expect(learned.play(Chat.path, request, [chat("stop", content=text)]), cause=cause)


@pytest.mark.parametrize("failure", [chat("abort"), Chat().error()])
def test_a_failure_teaches_nothing(learned, failure):
    expect(say(learned, "Hm", failure, finish=None), outcome="upstream_error", first_usable_s=None)
    expect(say(learned, "Hm", finish="length"), cause="reasoning_only")


def test_a_call_is_usable_while_the_tag_is_open():
    record = say(configured("preopened"), "Hm", chat(tool_calls=[call("{}")]), finish="tool_calls")
    expect(record, outcome="completed", first_usable_s=2)
