"""Tool calls in each dialect: as an engine sends them, and as a client repeats them."""

import json

from tests.wire import CHAT, DONE, delta, event

TOOLS = [{"type": "function", "function": {"name": "look_up"}}]


class Chat:
    path, field = CHAT, "messages"

    def reply(self, calls):
        """Each call is its id and its arguments. With none, this is the final answer."""
        reason = "tool_calls" if calls else "stop"
        return {"choices": [{"index": 0, "message": self.said(calls)[0], "finish_reason": reason}]}

    def events(self, calls):
        if not calls:
            return [delta(content="Done."), delta("stop"), DONE]
        found = []
        for index, (call_id, arguments) in enumerate(calls):
            begins = {"index": index, "id": call_id, "function": {"name": "look_up"}}
            rest = {"index": index, "function": {"arguments": json.dumps(arguments)}}
            found += [delta(tool_calls=[begins]), delta(tool_calls=[rest])]
        return [*found, delta("tool_calls"), DONE]

    def said(self, calls):
        if not calls:
            return [{"role": "assistant", "content": "Done."}]
        functions = [{"name": "look_up", "arguments": json.dumps(each)} for _, each in calls]
        made = [
            {"id": call_id, "type": "function", "function": function}
            for (call_id, _), function in zip(calls, functions, strict=True)
        ]
        return [{"role": "assistant", "content": None, "tool_calls": made}]

    def results(self, calls, text):
        return [{"role": "tool", "tool_call_id": call_id, "content": text} for call_id, _ in calls]


class Responses:
    path, field = "/v1/responses", "input"

    def reply(self, calls, response_id="resp_1"):
        head = {"id": response_id, "object": "response", "created_at": 0, "model": "m"}
        return head | {"status": "completed", "output": self.said(calls)}

    def events(self, calls, response_id="resp_1"):
        whole = self.reply(calls, response_id)
        items = [{"type": "response.output_item.done", "item": item} for item in whole["output"]]
        return [*map(event, items), event({"type": "response.completed", "response": whole})]

    def said(self, calls):
        text = [{"type": "output_text", "text": "Done.", "annotations": []}]
        made = {"type": "function_call", "name": "look_up", "status": "completed"}
        return [
            made | {"id": "fc", "call_id": call_id, "arguments": json.dumps(arguments)}
            for call_id, arguments in calls
        ] or [{"type": "message", "id": "msg", "role": "assistant", "content": text}]

    def results(self, calls, text):
        return [{"type": "function_call_output", "call_id": i, "output": text} for i, _ in calls]


class Messages:
    path, field = "/v1/messages", "messages"

    def reply(self, calls):
        return self.said(calls)[0] | {"stop_reason": "tool_use" if calls else "end_turn"}

    def events(self, calls):
        found = []
        for index, block in enumerate(self.said(calls)[0]["content"]):
            start = block | {"input": {}} if calls else block
            found.append({"type": "content_block_start", "index": index, "content_block": start})
            if calls:
                rest = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
                found.append({"type": "content_block_delta", "index": index, "delta": rest})
        stop = {"type": "message_delta", "delta": {"stop_reason": self.reply(calls)["stop_reason"]}}
        return [*map(event, found), event(stop), event({"type": "message_stop"})]

    def said(self, calls):
        made = [{"type": "tool_use", "id": i, "name": "look_up", "input": a} for i, a in calls]
        return [{"role": "assistant", "content": made or [{"type": "text", "text": "Done."}]}]

    def results(self, calls, text):
        parts = [{"type": "tool_result", "tool_use_id": i, "content": text} for i, _ in calls]
        return [{"role": "user", "content": parts}]


class Ollama:
    """Its calls have no ids."""

    path, field = "/api/chat", "messages"

    def reply(self, calls):
        return {"message": self.said(calls)[0], "done": True, "done_reason": "stop"}

    def events(self, calls):
        return [json.dumps(self.reply(calls)).encode() + b"\n"]

    def said(self, calls):
        made = [{"function": {"name": "look_up", "arguments": each}} for _, each in calls]
        return [{"role": "assistant", "content": "" if calls else "Done.", "tool_calls": made}]

    def results(self, calls, text):
        return [{"role": "tool", "tool_name": "look_up", "content": text} for _ in calls]


class Agent:
    """A client that keeps a history. The test plays the engine, and says what it calls."""

    def __init__(self, question, dialect=None, *, stream=False, headers=()):
        self.dialect, self.stream, self.headers = dialect or Chat(), stream, dict(headers)
        self.history = [{"role": "user", "content": question}]
        self.fields = {"tools": TOOLS}

    async def send(self, rig):
        body = {"model": "m", self.dialect.field: self.history, "stream": self.stream}
        client = await rig.send("POST", self.dialect.path, body | self.fields, self.headers)
        return client, await rig.upstream.next()

    async def step(self, rig, *calls, seconds=1, result="ok"):
        """One call to the model, and the tools that it asks for. Returns its record."""
        client, call = await self.send(rig)
        rig.clock.advance(seconds)
        if self.stream:
            kind = (
                "application/x-ndjson" if isinstance(self.dialect, Ollama) else "text/event-stream"
            )
            call.start(headers=[("Content-Type", kind)])
            call.finish(*self.dialect.events(calls))
        else:
            call.respond(self.dialect.reply(calls))
        self.note(calls, result)
        return await rig.record(await client.whole())

    def note(self, calls, result="ok"):
        self.history += self.dialect.said(calls)
        self.history += self.dialect.results(calls, result) if calls else []
