// Polls the sidecar, and keeps the latest state and the charts' points.
const POLL_MS = 1000;
const PATIENCE_MS = 5000;
// Longer than the sidecar gives a search of its journal.
const SEARCH_PATIENCE_MS = 45000;
const TOKEN_KEY = "sidecar-admin-token";

// The token lasts as long as the tab. Some browsers refuse storage, and then it lasts one load.
function stored(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null;
  }
}

export class Feed {
  // connecting, live, lost or locked
  status = "connecting";
  problem = null;
  paused = false;
  window = 300;
  state = null;
  points = [];
  heardAt = null;
  token = stored((storage) => storage.getItem(TOKEN_KEY));
  #changed;
  #timer;
  #round = 0;

  constructor(changed) {
    this.#changed = changed;
  }

  signIn(token) {
    this.token = token;
    stored((storage) => storage.setItem(TOKEN_KEY, token));
    this.poll();
  }

  signOut() {
    this.token = null;
    stored((storage) => storage.removeItem(TOKEN_KEY));
    this.poll();
  }

  setWindow(seconds) {
    this.window = seconds;
    this.setPaused(false);
  }

  setPaused(paused) {
    this.paused = paused;
    this.poll();
    this.#changed();
  }

  async get(path, patience = SEARCH_PATIENCE_MS) {
    // A header holds bytes, so a token that is not ASCII goes as UTF-8.
    const token = String.fromCharCode(...new TextEncoder().encode(this.token ?? ""));
    const headers = token ? { Authorization: `Bearer ${token}` } : {};
    let response, body;
    try {
      response = await fetch(path, { headers, signal: AbortSignal.timeout(patience) });
      body = await response.json();
    } catch {
      const answered = response && !response.ok;
      throw new Error(answered ? `status ${response.status}` : "no answer");
    }
    if (response.ok) return body;
    throw Object.assign(new Error(body.error ?? `status ${response.status}`), {
      status: response.status,
    });
  }

  async poll() {
    clearTimeout(this.#timer);
    const round = ++this.#round;
    if (this.paused) return;
    const query = new URLSearchParams({ window: this.window });
    if (this.points.length) {
      query.set("edition", this.state.edition);
      query.set("after", this.points.at(-1).at);
    }
    const result = await this.get(`live/state?${query}`, PATIENCE_MS).catch((error) => error);
    if (round !== this.#round) return;
    if (result.status === 401) this.#lock();
    else if (result instanceof Error) [this.status, this.problem] = ["lost", result.message];
    else this.#take(result);
    if (this.status !== "locked") this.#timer = setTimeout(() => this.poll(), POLL_MS);
    this.#changed();
  }

  #take(state) {
    const kept = state.edition === this.state?.edition ? this.points : [];
    // In a long history the last point grows, and comes again.
    const stays = (p) => p.at > state.wall - state.history_s && p.since !== state.points[0]?.since;
    this.points = [...kept.filter(stays), ...state.points];
    [this.status, this.problem, this.state, this.heardAt] = ["live", null, state, Date.now()];
  }

  #lock() {
    this.problem = this.token ? "That is not this sidecar's token." : null;
    [this.status, this.state, this.points, this.token] = ["locked", null, [], null];
    stored((storage) => storage.removeItem(TOKEN_KEY));
  }
}
