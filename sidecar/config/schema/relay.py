"""Settings of the relay: where requests go, how they are read, and its bounds."""

import ssl
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, field

from sidecar.config.schema.section import Concurrency, ConfigSection, Count
from sidecar.config.values import Delay, Duration, Size, UpstreamUrl

Engine = Literal["vllm", "sglang", "llamacpp", "ollama", "tgi", "triton", "simulated", "unknown"]
DialectName = Literal[
    "openai_chat",
    "openai_completions",
    "openai_responses",
    "openai_embeddings",
    "anthropic",
    "ollama",
    "llamacpp",
    "tgi",
    "sglang",
    "opaque",
]


class Upstream(ConfigSection, frozen=True, kw_only=True):
    url: UpstreamUrl
    """This is the engine's address, as `http://host:port`, `https://host` or `unix:/run/llm.sock`.
    A base path may follow (after a colon, for a socket), and is put before every request's path, so
    leave `/v1` off. A `user:password@` in it is sent for clients that have no `Authorization` of
    their own."""
    given_name: str | None = field(default=None, name="name")
    """Records and labels call the upstream by this name. Unset, it is the host and port."""
    engine: Engine | None = None
    """This says which engine it is. Unset, the sidecar detects that."""
    ca_file: Path | None = None
    """This PEM file is trusted instead of the system's certificate authorities."""
    api_key_env: str | None = None
    """This variable holds a key for the sidecar's own checks of the engine. The key is never added
    to a client's request."""
    max_concurrency: Concurrency = None
    """This replaces `admission.max_concurrency` and `--max-concurrency` for this upstream."""
    models: Annotated[list[Annotated[str, Meta(min_length=1)]], Meta(min_length=1)] | None = None
    """The upstream gets the requests for these models, instead of for those that it lists. `"*"`
    stands for any model that no upstream has. It has no effect on a single upstream."""

    @property
    def name(self) -> str:
        return self.given_name or self.url.socket_path or self.url.authority

    def api_key(self, environ: Mapping[str, str]) -> str | None:
        """The key that `api_key_env` names, if it is set and can go in a header."""
        # A secret read from a file often ends in a newline.
        key = environ.get(self.api_key_env or "", "").strip()
        return key if key and key.isprintable() else None

    def ssl_context(self) -> ssl.SSLContext | None:
        return ssl.create_default_context(cafile=self.ca_file) if self.url.tls else None


class Tls(ConfigSection, frozen=True, kw_only=True):
    cert_file: Path
    """This PEM file holds the certificate chain."""
    key_file: Path
    """This PEM file holds the private key, which must not be encrypted."""

    def ssl_context(self) -> ssl.SSLContext:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        # Without a password OpenSSL would prompt on the terminal for an encrypted key.
        context.load_cert_chain(self.cert_file, self.key_file, password="")
        return context


class RouteMapping(ConfigSection, frozen=True, kw_only=True):
    path: str
    """Requests to this path are measured as inference. `*` matches any text."""
    dialect: DialectName
    """This is the form of the route's requests and replies. With `opaque`, only the first and last
    byte are timed."""
    stream: bool | None = None
    """This says whether the route's replies stream. Unset, the dialect reads that from each
    request."""


class Model(ConfigSection, frozen=True, kw_only=True):
    reasoning: Literal["auto", "preopened", "none"] = "auto"
    """This says how reasoning inside the reply's text is told from the answer. With `preopened`,
    text is reasoning until a closing tag, for templates that open `<think>` themselves. With
    `none`, all text is answer. `auto` learns which it is from the replies."""
    tokenizer: Path | None = None
    """This Hugging Face `tokenizer.json`, or its folder, counts tokens when the engine reports
    none. It needs the `tokenizer` extra."""


class Timeouts(ConfigSection, frozen=True, kw_only=True):
    connect: Duration | None = Duration(10)
    """Connecting to an upstream, TLS included, may take this long. Past it the client gets a
    502."""
    first_token: Duration | None = Duration(30 * 60)
    """A stream may take this long to give its first output. Past it the client gets a 504, or a
    broken stream. The default is long enough to load a large model from disk and then read a long
    prompt on a CPU."""
    silence: Duration | None = Duration(10 * 60)
    """A stream is broken off after this long with no output. Pings do not count as output, and a
    slow client's delay does not count as silence. The default is long because engines go quiet
    while they hide reasoning or hold back a tool call until it is whole."""
    non_streaming: Duration | None = None
    """A reply that does not stream may take this long, and past it the client gets a 504. It is
    unset because nothing tells a long answer from a stalled one when it is not streamed."""
    client_head: Duration = Duration(60)
    """A request's line and headers may take this long from their first byte, as in nginx. Past it
    the client gets a 408. It also limits a TLS handshake."""
    client_stall: Duration | None = Duration(5 * 60)
    """A client is dropped once its upload is this far behind `limits.min_upload_rate`, or once it
    has stayed behind in reading its reply for this long."""
    client_idle: Duration = Duration(15 * 60)
    """A client's connection is closed after this long with no request. Keep it above your load
    balancer's, commonly 60 s to 10 min, so that the balancer closes first."""
    upstream_idle: Duration = Duration(4)
    """An idle connection to an upstream is closed after this long. Keep it below the engine's own
    limit, which is 5 s in vLLM, SGLang and llama.cpp."""


class Limits(ConfigSection, frozen=True, kw_only=True):
    max_request_bytes: Size = Size(64 * 2**20)
    """A request with a larger body gets a 413, on any path."""
    max_header_bytes: Size = Size(64 * 2**10)
    """A longer request line or header gets a 400, and a whole head of over four times this gets a
    431. Tokens and trace baggage outgrow the usual 8 KiB."""
    max_headers: Count = 256
    """A request with more headers gets a 400."""
    max_json_depth: Annotated[int, Meta(ge=1, le=500)] | None = 256
    """An inference request that is nested more deeply gets a 400. Tool schemas reach a few dozen
    levels, and Python's own decoders give out a little under 1,000."""
    min_upload_rate: Size = Size(2**10)
    """A body must arrive at this many bytes a second, or it gets a 408 once it is
    `timeouts.client_stall` behind. A fast start earns no credit. The worst mobile links manage
    several times the default."""
    max_requests_per_second: Annotated[int, Meta(ge=1, le=1_000_000)] | None = None
    """Requests on the proxy's port above this rate get a 429. It counts all clients and routes
    together, and this many may come at once."""
    max_connections: Count = 30_000
    """Past this many client connections the longest idle one is closed, or else the new one gets a
    429. The default has room for 10,000 streams, as many queued requests and as many idle
    connections. The open-file limit can come first."""
    max_admin_connections: Count = 256
    """This bounds connections to the admin port in the same way."""
    max_buffered_bytes: Size | None = None
    """All connections together may hold this much, and a request that finds no room gets a 429.
    Unset, it is `admission.max_queue_bytes` plus four times `limits.max_request_bytes`, and at
    least 512MiB. It must be at least twice `limits.max_request_bytes`. Allow the process twice this
    much memory."""
    max_parse_bytes: Size = Size(16 * 2**20)
    """At most this much of one event or reply is kept for measuring. A larger one is condensed or
    recorded as unreadable, and the client still gets all of it."""
    max_models: Count = 32
    """This many models get a `model` label of their own, besides those under `models`. The rest are
    `other`."""
    max_teams: Count = 64
    """This many teams that the config does not name are kept apart. The rest are `other`."""
    max_tokenizer_jobs: Count = 64
    """This many replies may wait for a tokenizer. The counts of further ones are estimated."""
    recent_requests: Count = 1000
    """The admin API keeps in memory this many records that completed on time, and as many
    others."""
    max_lineages: Count = 20_000
    """This many failed requests may await a retry. Past it the oldest gets its verdict at once."""
    max_tasks: Count = 10_000
    """This many tasks may be open. Past it the oldest inferred task with one call is ended, or else
    the one that has been idle longest."""
    max_journal_queue: Count = 20_000
    """This many rows may wait to be written to the journal. Further ones are dropped and
    counted."""
    max_fleet_queue: Count = 20_000
    """This many requests, tasks and look-ups may wait for the fleet's store. The sidecar handles
    further ones alone, and counts them."""
    live_history: Duration = Duration(30 * 60)
    """The live page's charts go back this far, in at most 900 points."""


class Shutdown(ConfigSection, frozen=True, kw_only=True):
    delay: Delay = Delay(0)
    """New requests are still served for this long after `/readyz` starts to fail, so that a load
    balancer has time to notice."""
    drain: Delay = Delay(5 * 60)
    """Running and queued requests then have this long to finish, and the rest end as `interrupted`.
    Give your process manager a grace period longer than both times together."""
