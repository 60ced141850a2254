"""Keeps the account of requests. It has no I/O and no clock: every time is passed in.

- A **request** is one attempt at an inference route, and its **timeline** is what has happened.
- A **lineage** is a request and its retries. Its **root** is the first, and it gets the verdicts.
- **Submission** is when the user began to wait. A record's times all count from it.
- A **task** is several lineages, its **calls**, that serve one job.
- A **caller** is a credential and a tenant. Lineages and tasks never cross callers.
- The **tracker** holds every timeline from arrival to end, so that nothing vanishes.

Two of its rules are also translated, and tests compare each with its original: `fleet/exchange.lua`
follows `lineage.py`, and `planning/traces/work.py` follows `Record.work_seconds`.
"""
