"""What only one dialect does. Reads come at 1 s, 2 s, ..., so a time names a read."""

import pytest

from sidecar.ledger.outcome import CLIENT_LEFT
from tests.stream.drive import DONE, JSON, NDJSON, Driver, dump, expect, line, named, play, sse
from tests.stream.writers import (
    Anthropic,
    Chat,
    Completions,
    Embeddings,
    LlamaCpp,
    OllamaChat,
    Opaque,
    Responses,
    SGLang,
    SGLangIncremental,
    Tgi,
    call,
    chat,
    counts,
    usage,
)

A, B, STOP = chat(content="It"), chat(content=" is"), chat("stop")


def run(writer, *reads, content_type=None, stop=None, **request):
    content_type = content_type or writer.content_type
    return play(writer.path, {**writer.fields, **request}, reads, content_type, stop=stop)


def with_usage(text, index, tokens):
    choice = {"index": index, "delta": {"content": text}}
    return sse({"choices": [choice], "usage": counts(31, tokens)})


class TestChat:
    def test_a_finish_reason_and_a_clean_end_need_no_done(self):
        expect(run(Chat, A, STOP), outcome="completed", final_s=1)

    @pytest.mark.parametrize(
        "event",
        [
            chat(role="assistant", content=None, reasoning_content=None, tool_calls=[]),
            chat(content="", refusal="", audio={"id": "a"}),
            sse({"choices": [], "sglext": {}, "usage": None, "obfuscation": "xyz"}),
            b"data:\n\n",
        ],
    )
    def test_what_is_not_output(self, event):
        expect(run(Chat, event, A, event, STOP, DONE), first_token_s=2, final_s=2)

    @pytest.mark.parametrize(
        "event",
        [
            chat(role="assistant", content="Hi"),
            chat("stop", content="Hi"),
            chat(refusal="No"),
            chat(audio={"data": "AAAA"}),
            chat(content=[{"type": "text", "text": "Hi"}]),
            chat(function_call={"name": "f", "arguments": "{}"}),
            chat(tool_calls={"function": {"name": "f", "arguments": {"a": 1}}}),
            b'data: {"choices":[{"delta":{"content":"\\ud83d"},"logprobs":-Infinity}]}\n\n',
            b'data: {"choices":[{"delta":{"tool_calls":[{"function":{"arguments":'
            b'{"a":"\\ud83d"}}}]}}]}\n\n',
        ],
    )
    def test_what_is_usable(self, event):
        expect(run(Chat, event, DONE), outcome="completed", cause=None, first_usable_s=1)

    @pytest.mark.parametrize(
        "fields", [["reasoning"], ["reasoning_content"], ["reasoning", "reasoning_content"]]
    )
    def test_reasoning_in_either_field_counts_once(self, fields):
        reasoning = chat(**dict.fromkeys(fields, "x" * 40))
        record = run(Chat, reasoning, chat(content="y" * 40), STOP)
        expect(record, first_token_s=1, first_usable_s=2, output_tokens=20, reasoning_tokens=10)

    def test_reasoning_in_a_field_and_again_between_tags_counts_once(self):
        thought = "x" * 400
        both = chat(reasoning_content=thought, content=f"<think>{thought}")
        record = run(Chat, both, chat(content="</think>"), chat(content="y" * 40), STOP)
        assert record.first_usable_s == 3
        assert 110 <= record.output_tokens <= 115

    def test_reasoning_in_content_parts_is_reasoning(self):
        part = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]}
        expect(run(Chat, chat(content=[part]), chat("length")), cause="reasoning_only")

    def test_the_first_of_parallel_calls_to_close_is_usable(self):
        parts = [call("{", 0), call("{", 1), call("}", 1), call("}", 0)]
        record = run(Chat, *(chat(tool_calls=[part]) for part in parts), chat("tool_calls"))
        expect(record, cause=None, first_usable_s=3, final_s=4)

    def test_a_call_that_never_closes_is_cut_whatever_the_finish_reason(self):
        record = run(Chat, chat(tool_calls=[call('{"a":')]), chat("tool_calls"), DONE)
        expect(record, outcome="unusable", cause="tool_call_cut")

    def test_several_choices(self):
        reads = [chat(index=1, reasoning="Hm"), A, STOP, chat("stop", 1, content="So"), usage()]
        record = run(Chat, *reads, DONE, n=2)
        expect(record, first_token_s=1, first_usable_s=2, final_s=4, tpot_s=None, output_tokens=9)

    def test_one_finished_choice_is_not_the_end(self):
        reads = [A, chat(index=1, content="So"), STOP]
        expect(run(Chat, *reads, n=2), outcome="upstream_error", cause="truncated")
        expect(run(Chat, A, STOP, n=2, stop=CLIENT_LEFT), outcome="cancelled")
        expect(run(Chat, *reads, chat("stop", 1), n=2, stop=CLIENT_LEFT), outcome="completed")

    def test_a_choice_that_never_came_is_a_failure_unless_n_is_ignored(self):
        second = chat("stop", 1, content="So")
        expect(run(Chat, A, STOP, n=2), outcome="upstream_error", cause="truncated")
        expect(run(Chat, second, DONE, n=2), outcome="upstream_error", cause="truncated")
        expect(run(Chat, A, STOP, second, DONE, n=3), outcome="upstream_error", cause="truncated")
        expect(run(Chat, A, STOP, DONE, n=2), outcome="completed")
        only = Completions().text("It", finish="stop")
        expect(run(Completions, only, DONE, prompt=["a", "b"]), cause="truncated")

    @pytest.mark.parametrize("index", [{"index": 0}, {}])
    @pytest.mark.parametrize("ids", ["ab", "aa"])
    @pytest.mark.parametrize(("second", "cause"), [('{"a": "Par', "tool_call_cut"), ("{}", None)])
    def test_calls_that_share_an_index_are_followed_apart(self, index, ids, second, cause):
        reads = []
        for call_id, arguments in zip(ids, ("{}", second), strict=True):
            reads += [chat(tool_calls=[{"id": call_id, "function": {"name": "f"}} | index])]
            reads += [chat(tool_calls=[{"function": {"arguments": arguments}} | index])]
        expect(run(Chat, *reads, chat("length")), outcome="completed", cause=cause)

    def test_a_new_id_on_each_fragment_is_still_one_call(self):
        functions = [{"name": "f", "arguments": part} for part in ('{"a"', ": 1", "}")]
        reads = [chat(tool_calls=[{"id": str(f), "index": 0, "function": f}]) for f in functions]
        expect(run(Chat, *reads, chat("tool_calls")), cause=None, first_usable_s=3)

    @pytest.mark.parametrize(
        ("text", "outcome", "cause"),
        [
            ('<tool_call>\n{"name": "f", "arguments": {"a": "Par', "unusable", "tool_call_cut"),
            ('[TOOL_CALLS]f[ARGS]{"a": "Par', "unusable", "tool_call_cut"),
            ("<tool_call><function=f><parameter=a>{}", "unusable", "tool_call_cut"),
            ('Let me see. <tool_call>{"a', "completed", "tool_call_cut"),
            ('<tool_call>{}</tool_call>\n<tool_call>{"a', "completed", "tool_call_cut"),
            ('<tool_call>{"a": "}"}', "completed", None),
            ("<tool_call><function=f></function></tool_call>", "completed", None),
            ("a < b [1]", "completed", None),
        ],
    )
    def test_a_call_left_in_the_text_must_be_whole(self, text, outcome, cause):
        for pieces in ([text], text):
            reads = [chat(content=piece) for piece in pieces]
            expect(run(Chat, *reads, chat("length"), tools=[{}]), outcome=outcome, cause=cause)
        expect(run(Chat, chat(content=text), chat("length")), outcome="completed", cause=None)

    def test_a_reply_stopped_for_repeating_itself_is_unusable(self):
        record = run(Chat, *[A] * 30, chat("repetition"), DONE)
        expect(record, outcome="unusable", cause="repetition", first_usable_s=None)

    @pytest.mark.parametrize(
        "fields",
        [
            {"reasoning_details": [{"type": "reasoning.text", "text": "Hm"}]},
            {"reasoning_details": [{"type": "reasoning.summary", "summary": "Hm"}]},
            {"reasoning_details": [{"type": "reasoning.encrypted", "data": "AAAA"}]},
            {"reasoning_text": "Hm"},
            {"thinking": "Hm"},
        ],
    )
    def test_reasoning_under_other_names(self, fields):
        thought = chat(content="", **fields)
        expect(run(Chat, thought, thought, A, STOP), cause=None, first_token_s=1, first_usable_s=3)

    @pytest.mark.parametrize("name", ["keepalive", "gateway"])
    def test_the_served_model_is_the_one_that_answered(self, name):
        def event(model, text):
            return sse({"model": model, "choices": [{"delta": {"content": text}}]})

        record = run(Chat, event(name, ""), event("served", "It"), STOP)
        expect(record, served_model="served", first_token_s=2)

    def test_llama_swap_s_loading_notice_is_a_load_and_not_output(self):
        def unsigned(*texts):
            return [sse({"choices": [{"delta": {"reasoning_content": t}}]}) for t in texts]

        notice = unsigned("━━━\n", "llama-swap loading model: x\n", ".", "Done!\n", "━━━\n", " \n")
        record = run(Chat, *notice, A, STOP)
        expect(record, first_token_s=7, load_s=5, wait_s=7, reasoning_tokens=None)
        expect(run(Chat, *unsigned("Hm", "."), A, STOP), first_token_s=1, load_s=None)

    def test_output_that_was_held_back_has_no_time_per_token(self):
        role, end = (0.02, chat(role="assistant")), (0.7, chat("stop") + usage(12, 60))
        name, rest = chat(tool_calls=[call("")]), chat(tool_calls=[call('{"a": 1}')])
        expect(run(Chat, role, (0.6, name), (0.61, rest), end), tpot_s=None)
        expect(run(Chat, (0.6, name), (0.68, rest), end), tpot_s=None)
        expect(run(Chat, role, *[(0.6 + n / 4000, A) for n in range(60)], end), tpot_s=None)
        expect(run(Chat, (0.6, role[1] + A * 60), end), tpot_s=None)
        paced = [(0.41 + n / 100, chat(content="word")) for n in range(20)]
        record = run(Chat, role, (0.4, chat(content="word" * 40)), *paced, end)
        assert record.tpot_s == pytest.approx(0.01)

    def test_several_tokens_in_each_event_are_still_a_pace(self):
        reads = [(5 + n / 10, A) for n in range(7)]
        record = run(Chat, (5, chat(role="assistant")), *reads, (6, STOP + usage(12, 61)))
        assert record.tpot_s == pytest.approx(0.01)

    def test_hidden_reasoning_has_no_time_per_token(self):
        expect(run(Chat, A, B, STOP, usage()), tpot_s=1 / 8)
        expect(run(Chat, A, B, STOP, usage(), include_reasoning=False), tpot_s=None)
        expect(run(Chat, A, B, STOP, usage(reasoning_tokens=7)), tpot_s=None)


class TestUsage:
    @pytest.mark.parametrize(
        "reasoning",
        [{"completion_tokens_details": {"reasoning_tokens": 4}}, {"reasoning_tokens": 4}],
    )
    def test_details_are_parts_of_the_totals(self, reasoning):
        record = run(Chat, A, STOP, usage(prompt_tokens_details={"cached_tokens": 16}, **reasoning))
        expect(record, input_tokens=31, cached_tokens=16, output_tokens=9, reasoning_tokens=4)

    @pytest.mark.parametrize(
        ("reported", "expected"),
        [
            ({"reasoning_tokens": 90, "total_tokens": 124}, (30, None, 94, 90)),
            ({"reasoning_tokens": 90}, (30, None, 94, 90)),
            ({"reasoning_tokens": 3, "total_tokens": 37}, (30, None, 7, 3)),
            ({"reasoning_tokens": 3, "total_tokens": 34}, (30, None, 4, 3)),
            ({"total_tokens": 124}, (30, None, 94, 90)),
            ({"prompt_cache_hit_tokens": 16, "prompt_cache_miss_tokens": 14}, (30, 16, 4, None)),
            ({"cached_tokens": 16}, (30, 16, 4, None)),
            ({"cache_read_input_tokens": 128, "total_tokens": 162}, (158, 128, 4, None)),
        ],
    )
    def test_parts_are_inside_the_totals_however_they_are_reported(self, reported, expected):
        event = sse({"usage": {"prompt_tokens": 30, "completion_tokens": 4} | reported})
        r = run(Chat, A, STOP, event)
        assert (r.input_tokens, r.cached_tokens, r.output_tokens, r.reasoning_tokens) == expected

    def test_a_zero_that_cannot_be_true_is_not_a_count(self):
        record = run(Chat, A, STOP, usage(0, 4), messages=["word" * 230])
        expect(record, input_tokens=230, output_tokens=4, token_source="estimated")
        expect(run(Chat, A, STOP, usage(31, 0)), output_tokens=1, token_source="estimated")
        w = Anthropic()
        expect(run(w, w.opening(), w.text("It"), w.end(w.stop, input_tokens=0)), input_tokens=31)

    @pytest.mark.parametrize(
        "last",
        [
            {"choices": [{"finish_reason": "stop", "usage": counts(57, 19)}]},
            {"choices": [{"delta": {"content": "."}, "usage": counts(57, 19)}]},
            {"choices": [{"finish_reason": "stop"}], "x_groq": {"usage": counts(57, 19)}},
            {"usage": {"input_tokens": 57, "output_tokens": 19}},
        ],
    )
    def test_counts_in_other_places(self, last):
        record = run(Chat, A, sse(last), DONE)
        expect(record, input_tokens=57, output_tokens=19, token_source="reported")

    def test_continuous_usage_is_a_running_total_for_each_choice(self):
        reads = [with_usage("a", 0, 1), with_usage("b", 1, 2), with_usage("c", 0, 5)]
        record = run(Chat, *reads, n=2, stop=CLIENT_LEFT)
        expect(record, input_tokens=31, output_tokens=7, token_source="reported")
        expect(run(Chat, *reads, usage(31, 8), DONE, n=2), input_tokens=31, output_tokens=8)

    def test_with_no_usage_tokens_are_estimated_from_the_text_not_the_events(self):
        record = run(Chat, *[chat(content="one two and six ")] * 5, STOP, DONE)
        expect(record, output_tokens=20, cached_tokens=None, token_source="estimated")

    def test_the_source_is_the_weakest_one_used(self):
        w = Anthropic()
        record = run(w, w.opening(), w.text("It"), w.text(" is"), stop=CLIENT_LEFT)
        expect(record, input_tokens=31, output_tokens=2, token_source="estimated")

    @pytest.mark.parametrize("count", [-1, 10**30])
    def test_an_impossible_count_is_not_reported(self, count):
        expect(run(Chat, A, STOP, usage(31, count)), output_tokens=1, token_source="estimated")


class TestCompletions:
    def test_tgi_sends_an_empty_finish_reason_until_the_end(self):
        w = Completions()
        expect(run(w, w.text("It", finish="")), cause="truncated")
        record = run(w, w.text("It", finish=""), w.text(".", finish="eos_token"))
        expect(record, outcome="completed", finish_reason="eos_token", final_s=2)

    def test_a_batch_ends_with_its_last_prompt(self):
        w = Completions()
        first = w.text("It", finish="stop")
        expect(run(w, first, prompt=["a", "b"], stop=CLIENT_LEFT), outcome="cancelled")
        expect(run(w, first, prompt=[1, 2], stop=CLIENT_LEFT), outcome="completed")


class TestEmbeddings:
    @pytest.mark.parametrize("vector", [[0.5, 1], "AAAAPw=="])
    def test_vectors_are_usable_output(self, vector):
        body = dump({"data": [{"embedding": vector}], "usage": {"prompt_tokens": 8}})
        record = run(Embeddings, body, content_type=JSON)
        expect(record, outcome="completed", input_tokens=8, output_tokens=0)

    @pytest.mark.parametrize(
        ("path", "body", "outcome"),
        [
            ("/v1/embeddings", b'{"data": []}', "unusable"),
            ("/embedding", b'[{"index": 0, "embedding": [[0.5]]}]', "completed"),
            ("/api/embeddings", b'{"embedding": [0.5]}', "completed"),
            ("/api/embed", b'{"embeddings": [[1]]}', "completed"),
            ("/api/embed", b'{"embeddings": []}', "unusable"),
        ],
    )
    def test_other_shapes(self, path, body, outcome):
        expect(play(path, {"input": "a"}, [body], JSON), outcome=outcome)

    @pytest.mark.parametrize("start", [b"\0", b"{", b":", b" "])
    def test_raw_bytes_have_their_counts_in_a_header(self, start):
        metadata = {"metadata": dump({"data": [{"end": 256}], "usage": counts(9, 0)}).decode()}
        request, body = {"input": "a", "encoding_format": "bytes"}, [start + bytes(255)]
        record = play(Embeddings.path, request, body, "application/octet-stream", headers=metadata)
        expect(record, outcome="completed", cause=None, input_tokens=9, token_source="reported")
        record = play(Embeddings.path, request, body, "application/octet-stream")
        expect(record, outcome="completed", cause=None, token_source="estimated")


class TestResponses:
    def test_done_is_not_its_end(self):
        expect(run(Responses, Responses().text("It"), DONE), cause="truncated")

    def test_unknown_events_are_ignored(self):
        w = Responses()
        record = run(w, named("response.novel.delta", delta="x"), w.text("It"), w.end(w.stop))
        expect(record, outcome="completed", cause=None, first_token_s=2)

    def test_a_summary_is_reasoning_of_unknown_length(self):
        w = Responses()
        summary = named("response.reasoning_summary_text.delta", delta="Hm")
        record = run(w, summary, w.text("It"), w.end(w.stop))
        expect(record, first_token_s=1, first_usable_s=2, tpot_s=None)

    def test_output_that_is_only_in_the_last_event_counts(self):
        w = Responses()
        w.text("Paris")
        expect(run(w, w.opening(), w.end(w.stop)), outcome="completed", first_usable_s=2)

    @pytest.mark.parametrize("with_parts", [False, True])
    def test_items_that_come_with_no_deltas_are_read_once_when_done(self, with_parts):
        def done(kind, text):
            item = {"type": kind, "content": [{"text": text}]}
            name = "output_text" if kind == "message" else "reasoning_text"
            part = named(f"response.{name}.done", text=text) if with_parts else b""
            return part + named("response.output_item.done", item=item)

        end = named("response.completed", response={"output": []})
        reads = [done("reasoning", "x" * 40), done("message", "y" * 40), done("message", "z" * 40)]
        record = run(Responses, *reads, end)
        expect(record, cause=None, first_token_s=1, first_usable_s=2, final_s=3, output_tokens=30)

    def test_a_call_that_comes_only_when_it_is_done(self):
        done = named("response.output_item.done", item={"type": "function_call", "arguments": "{}"})
        end = named("response.completed", response={"output": []})
        expect(run(Responses, done, end), outcome="completed", cause=None, first_usable_s=1)

    @pytest.mark.parametrize(("limit", "reason"), [(9, "max_output_tokens"), (10, "completed")])
    def test_reaching_the_limit_is_named_though_the_engine_does_not(self, limit, reason):
        w = Responses()
        expect(run(w, w.text("It"), w.end(w.stop), max_output_tokens=limit), finish_reason=reason)

    def test_a_call_sent_whole_is_usable_when_it_is_done(self):
        w = Responses()
        item = {"type": "function_call", "id": "c", "name": "f", "arguments": '{"a": 1}'}
        reads = [w.call_start(), named("response.output_item.done", item=item)]
        w.arguments(item["arguments"])
        expect(run(w, *reads, w.end(w.stop)), cause=None, first_usable_s=2, final_s=2)

    def test_a_custom_call_is_usable_when_it_is_done(self):
        w = Responses()
        delta = named("response.custom_tool_call_input.delta", delta="ls")
        done = named("response.output_item.done", item={"type": "custom_tool_call"})
        expect(run(w, delta, done, w.end(w.stop)), first_token_s=1, first_usable_s=2)

    @pytest.mark.parametrize(
        ("status", "outcome", "cause"),
        [
            ("queued", "completed", "acknowledged"),
            ("failed", "upstream_error", "error_event"),
            ("cancelled", "upstream_error", "engine_abort"),
        ],
    )
    def test_a_200_may_hold_no_result(self, status, outcome, cause):
        record = run(Responses, dump({"status": status, "output": []}), content_type=JSON)
        expect(record, outcome=outcome, cause=cause, final_s=None)


class TestAnthropic:
    def test_input_includes_what_was_read_from_and_written_to_the_cache(self):
        w = Anthropic()
        opening = w.opening(cache_read_input_tokens=100, cache_creation_input_tokens=20)
        end = w.end(w.stop, input_tokens=5, output_tokens_details={"thinking_tokens": 4})
        record = run(w, opening, w.text("It"), end)
        expect(record, input_tokens=125, cached_tokens=100, output_tokens=9, reasoning_tokens=4)

    def test_a_signature_is_not_output_and_omitted_thinking_is_hidden(self):
        w = Anthropic()
        signature = w.delta(1, type="signature_delta", signature="abc")
        reads = [signature, w.text("It"), w.text(" is"), w.end(w.stop)]
        expect(run(w, *reads, thinking={"display": "omitted"}), first_token_s=2, tpot_s=None)

    def test_redacted_thinking_is_reasoning(self):
        w = Anthropic()
        redacted = w.block(1, type="redacted_thinking", data="abc")
        record = run(w, redacted, w.text("It"), w.end(w.stop))
        expect(record, first_token_s=1, first_usable_s=2, tpot_s=None)

    def test_a_tool_that_the_server_runs_is_not_usable(self):
        w = Anthropic()
        search = w.block(2, type="server_tool_use", name="web_search", input={})
        result = w.block(3, type="web_search_tool_result", content=[{"title": "a"}])
        record = run(w, search, w.arguments("{}"), result, w.text("It"), w.end(w.stop))
        expect(record, cause=None, first_usable_s=4)


class TestOllama:
    @pytest.mark.parametrize("reason", ["load", "unload"])
    def test_loading_is_completed_with_no_latency(self, reason):
        record = run(OllamaChat, line({"done": True, "done_reason": reason}))
        expect(record, outcome="completed", cause=f"model_{reason}", output_tokens=None)
        expect(record, wait_s=None, first_token_s=None, first_usable_s=None, final_s=None)

    def test_the_last_line_needs_no_newline(self):
        w = OllamaChat()
        record = run(w, w.text("It"), w.end(w.stop).rstrip())
        expect(record, outcome="completed", input_tokens=31, output_tokens=9)

    def test_a_call_is_a_whole_object(self):
        w = OllamaChat()
        calls = [{"function": {"name": "f", "arguments": {}}}]
        record = run(w, line(w.output("", tool_calls=calls)), w.end(w.length))
        expect(record, outcome="completed", cause=None, first_usable_s=1)

    def test_a_count_of_zero_is_left_out(self):
        record = run(OllamaChat, line({"done": True, "prompt_eval_count": 5}))
        expect(record, cause="empty", output_tokens=0, token_source="reported")

    def test_the_content_type_may_have_parameters(self):
        w = OllamaChat()
        record = run(w, w.text("It"), w.end(w.stop), content_type=f"{NDJSON.upper()}; charset=x")
        expect(record, first_token_s=1)


class TestLlamaCpp:
    def test_cache_hits_come_from_the_timings(self):
        w = LlamaCpp()
        expect(run(w, w.text("It"), w.end(w.stop)), input_tokens=31, cached_tokens=7)

    def test_a_batch_sums_its_prompts_and_choices_share_theirs(self):
        w = LlamaCpp()
        reads = [w.text("a"), w.end(w.stop), w.text("b", 1), w.end(w.stop, 1)]
        expect(run(w, *reads, prompt=["a", "b"]), input_tokens=62, output_tokens=18, final_s=3)
        expect(run(w, *reads, n_cmpl=2), input_tokens=31, output_tokens=18)
        expect(run(w, *reads[:3], n_cmpl=2), cause="truncated")
        body = b"[%s,%s]" % (w.body(w.stop, "a"), w.body(w.stop, "b", 1))
        expect(run(w, body, prompt=["a", "b"], content_type=JSON), output_tokens=18)

    def test_response_fields_may_leave_only_the_content(self):
        record = run(LlamaCpp, dump({"content": "Paris"}), content_type=JSON)
        expect(record, outcome="completed", token_source="estimated")


class TestTgi:
    def test_an_event_is_a_token_even_with_no_details(self):
        w = Tgi()
        last = w.event("</s>", special=True, generated_text="x" * 40)
        record = play("/generate_stream", w.fields, [w.event("x" * 40), last])
        expect(record, outcome="completed", output_tokens=2, finish_reason=None)

    def test_a_special_token_in_mid_stream_is_progress_but_not_usable(self):
        w = Tgi()
        record = run(w, w.event("<|a|>", special=True), w.last_text("It", w.length))
        expect(record, first_token_s=1, first_usable_s=2)

    def test_counts_of_a_whole_body_are_in_its_headers(self):
        headers = {"x-prompt-tokens": "31", "x-generated-tokens": "9"}
        body = dump({"generated_text": "Paris"})
        record = play("/generate", Tgi.fields, [body], JSON, headers=headers)
        expect(record, dialect="tgi", input_tokens=31, output_tokens=9, token_source="reported")


class TestSGLang:
    @pytest.mark.parametrize("writer", [SGLang, SGLangIncremental])
    @pytest.mark.parametrize(
        "texts",
        [["a", "b", "a"], ["\n", "b", "\n", "\n"], ["", "a", "", "b"], ["x" * 40, "y", "z"]],
    )
    def test_text_counts_once_in_either_mode(self, writer, texts):
        w, driver = writer(), Driver()
        reads = [*map(w.text, texts), w.end(w.stop)]
        expect(driver.play(w.path, w.fields, reads), final_s=len(texts))
        assert driver.reply.choices[0].answer.characters == len("".join(texts))

    def test_incremental_text_that_repeats_itself_is_still_timed(self):
        w = SGLangIncremental()
        record = run(w, *map(w.text, ["\n", "\n", "\n", "It", "It"]), w.end(w.stop))
        expect(record, first_token_s=1, first_usable_s=4, final_s=5, silence_s=1)

    def test_a_trimmed_stop_string_is_not_new_text(self):
        w = SGLang()
        last = sse(w.document("It is", 3, {"type": "stop", "matched": "##"}))
        expect(run(w, w.text("It is"), w.text("#"), last, DONE), outcome="completed", final_s=2)

    def test_an_incremental_last_piece_may_repeat_the_opening(self):
        w = SGLangIncremental()
        last = sse(w.document('"', 3, {"type": "length"}))
        expect(run(w, w.text('"'), w.text("Hi"), last, DONE), final_s=3)

    def test_a_batch_is_followed_by_index(self):
        done = {"type": "stop"}
        first, second = SGLang.document("It is", 2, done), SGLang.document("So", 1, done)
        reads = [SGLang.document("It", 1, index=0), second | {"index": 1}, first | {"index": 0}]
        record = run(SGLang, *map(sse, reads), DONE, text=["a", "b"])
        expect(record, outcome="completed", input_tokens=62, output_tokens=3, final_s=3)
        record = run(SGLang, dump([first, second]), text=["a", "b"], content_type=JSON)
        expect(record, outcome="completed", input_tokens=62, output_tokens=3)

    @pytest.mark.parametrize("text", [{}, {"text": None}])
    def test_token_ids_are_the_output_of_a_server_with_no_tokenizer(self, text):
        meta = SGLang.document(None, 2, {"type": "length"})["meta_info"]
        record = run(SGLang, sse({"output_ids": [1, 2], "meta_info": meta, **text}), DONE)
        expect(record, outcome="completed", first_usable_s=1)


class TestOpaque:
    def test_first_and_last_byte_are_timed_and_no_tokens_are_invented(self):
        record = run(Opaque, b"", b"\x00\xff", b"\x01", b"", content_type="audio/wav")
        expect(record, outcome="completed", first_token_s=2, first_usable_s=2, final_s=3)
        expect(record, tpot_s=None, input_tokens=None, output_tokens=None, token_source="unknown")

    def test_a_route_can_say_that_it_does_not_stream(self):
        driver = Driver(routes=[{"path": "/draw", "dialect": "opaque", "stream": False}])
        record = driver.play("/draw", b"not JSON", [b"a", b"b"], "image/png")
        expect(record, outcome="completed", first_token_s=None, first_usable_s=2, final_s=2)
