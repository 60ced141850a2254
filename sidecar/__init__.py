"""A streaming reverse proxy that tells the truth about how long people wait for an LLM server.

The command line, config, headers, routes, record and metrics are the public interface.
Every Python name in this package is internal.

One request through the code:

1. `proxy/client.py` reads it. `Exchange.run`, in `proxy/exchange.py`, is the whole flow from there.
2. `stream/routes.py` says whether it is inference, and `stream/ask.py` sizes its prompt.
3. `Tracker.arrive`, in `ledger/tracker.py`, gives it a team, a class and a timeline.
   `ledger/ledger.py` joins it to its earlier attempts and its task.
4. `scheduling/scheduler.py` gives it a slot, for which it may wait in `proxy/admission.py`.
5. `proxy/relay.py` sends it, and gives each piece of the response first to the client and then to
   `stream/reader.py`.
6. `Tracker.close` asks `engine_wait/estimator.py` for its wait inside the engine, and makes its
   record, which `ledger/verdicts.py` judges. `Ledger.advance` counts a target that passes earlier.
7. `observers.py` gives the record to the metrics, the journal and the traces.
"""

__version__ = "0.1.0"
