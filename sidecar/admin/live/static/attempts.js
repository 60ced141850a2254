// A record has only the verdicts given during its own attempt, but a retry is as late as the first.
import { iso, query } from "./address.js";
import { epoch } from "./text.js";

export function withEarlierVerdicts(record, others) {
  const earlier = others.filter((other) => other.root_id === record.root_id && other.attempt < record.attempt);
  return { ...record, verdicts: Object.assign({}, ...earlier.map((other) => other.verdicts), record.verdicts) };
}

// The earlier attempts that these records lack. The times keep the journal's search short.
export async function earlierAttempts(records, feed) {
  const has = (record) => records.filter((other) => other.root_id === record.root_id && other.attempt < record.attempt);
  const lacking = records.filter((record) => record.root_id !== record.id && has(record).length < record.attempt - 1);
  const latest = new Map(lacking.sort((a, b) => a.attempt - b.attempt).map((record) => [record.root_id, record]));
  const found = [];
  for (const [id, { received_at: at, before_s: before }] of latest) {
    const period = { since: iso(epoch(at) - (before ?? 0) - 1), until: iso(epoch(at) + 1) };
    found.push(...(await feed.get(`api/requests?${query({ id, ...period })}`)).requests);
  }
  return found;
}
