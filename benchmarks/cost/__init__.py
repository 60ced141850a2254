"""What the sidecar costs, beside other proxies. `docs/reference/performance.md` has the results.

A *part* is one kind of load, and gives some rows of the table. A *turn* is one freshly started
proxy under load. A *round* gives every proxy one turn. A *window* is the measured span of a load.

## Running it

It needs a quiet Linux machine with two cores, and `apt-get install nginx-light haproxy`. `make`
installs the other peers into `.tools/`. Everything listens on loopback.

    make bench
    make bench ARGS="--only events,requests --proxies nginx,sidecar --rounds 5"
    make bench ARGS="--only requests --proxies sidecar --python 'python -m cProfile -o out.prof'"

`--help` lists the flags. Every sample is saved in `.tools/bench/`. With `--scale`, which is for
trying the benchmark itself, the figures mean nothing.

## Method

One process is both the upstream and the clients, so both ends of a request are timed on one clock.
In each round every proxy is warmed up and given the same loads, and the order reverses from one
round to the next. A ratio is taken within each round, which cancels some of the machine's drift.
CPU is user and system time, of all threads.

nginx and HAProxy have one worker, kept connections, no buffering and no access log. vllm-router has
one upstream, and LiteLLM one worker, a master key and no database. The traced sidecar sends every
request's spans over OTLP/HTTP to a sink in the load's process.

The traffic is HTTP/1.1 chat completions, and every prompt differs. Replies have the shape of
vLLM's, with one token in an event. Some tokens need a JSON escape or are not ASCII.

A run fails unless every reply has the checksum of what the upstream wrote, the sidecar's count of
`completed` equals the clients' own, and the sidecar reports no fault. LiteLLM rewrites bodies, so
only its events are counted. A comparison with nginx is not met if any row or span was dropped.

A paced load is marked if the proxy or the load used 90% of its core, or if under 95% of the offered
events arrived. With half of its rounds marked, a proxy gets no latency figure and meets no target.
Its CPU figure is then rough, because a proxy that is behind reads many events at once.

## The parts

- `events`: 500 streams at 50 events/s, of 128 to 384 tokens each. One starts as another ends.
- `requests`: 64 connections, each sending a short request as soon as it has an answer. nginx and
  HAProxy can outrun the load, which the row notes.
- `first-token`: 256 streams of 32 to 96 tokens. Added time is the p99 of the client's time to the
  first token less the upstream's own, less that p99 with no proxy. Timestamp error is the worst
  p99 of `first_token_s`, `first_usable_s` and `final_s` against the upstream's own times, so the
  hop to the upstream and back counts as error.
- `stalls`: see `stalls.py`.
- `memory`: resident memory when idle, and its rise with 10,000 open streams, or as many as
  `ulimit -Hn` allows. The kernel's socket buffers are not in it.
- `leak`: 200,000 short traced streams, each with its own task and idempotency key, of which a fifth
  are given up on. The figure is the second half's peak of memory over its size half-way.
- `streams`: 10,000 events/s over 100 streams and over 1,000, then `requests` beside as many.
- `queue`: short requests through a limit of 8, with the queue kept at 100 and at 10,000.
- `body`: requests of 0.1, 1 and 10 MB, as one long message and as many short ones.
- `start`: from starting the process until `/readyz` answers 200.
"""
