// Lays a task's records on one time line. Times are seconds since the first of them was submitted.
import { epoch } from "./text.js";

// `busyUntil` is the end of the call's earlier attempts, after which the client was backing off.
function attempt(record, origin, now, busyUntil) {
  const arrived = epoch(record.received_at) - origin;
  const submitted = arrived - (record.before_s ?? 0);
  const start = Math.min(arrived, busyUntil ?? submitted);
  const running = record.outcome == null;
  const end = running ? Math.max(arrived, now - origin) : submitted + record.ended_s;
  const sent = record.queue_s == null ? end : Math.min(end, arrived + (record.upload_s ?? 0) + record.queue_s);
  // A stream with no output yet may still be in the engine's queue.
  const split = sent === end || record.engine_wait_s != null;
  const began = Math.min(end, sent + (record.engine_wait_s ?? 0));
  const estimated = record.engine_wait_s > 0 && record.engine_wait_source !== "reported";
  const spans = [
    ["waiting", start, began, estimated],
    [split ? "model" : running ? "in_flight" : "unsplit", began, end],
  ];
  return {
    record,
    start,
    end,
    split,
    waiting: began - start,
    atEngine: end - began,
    spans: spans.filter(([, from, to]) => to > from),
  };
}

// One list of attempts for each call, in order. `between` is the pause that followed an attempt.
export function layOut(newestFirst, now) {
  const byRoot = new Map();
  for (const record of [...newestFirst].reverse()) {
    byRoot.set(record.root_id, [...(byRoot.get(record.root_id) ?? []), record]);
  }
  const submitted = ([first]) => epoch(first.received_at) - (first.before_s ?? 0);
  const calls = [...byRoot.values()].sort((a, b) => submitted(a) - submitted(b));
  let last = null;
  return calls.map((records) => {
    let busyUntil = null;
    const attempts = records
      .sort((a, b) => a.attempt - b.attempt)
      .map((record) => {
        const laid = attempt(record, submitted(calls[0]), now, busyUntil);
        busyUntil = Math.max(busyUntil ?? 0, laid.end);
        return laid;
      });
    // While calls overlap, no time is between them.
    if (last && attempts[0].start > last.end) {
      last.between = attempts[0].start - last.end;
      last.spans.push(["between", last.end, attempts[0].start]);
    }
    for (const laid of attempts) if (!last || laid.end >= last.end) last = laid;
    return attempts;
  });
}
