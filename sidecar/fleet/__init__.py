"""Shares lineages and tasks between the sidecars of a fleet.

- The **store** is Valkey or Redis. Only `store.py` talks to it, and only it needs the extra.
- A **query** is something to ask or tell the store. It waits in the **outbox**, never a request.
- A retry is **looked up** while it runs, and takes its place in a lineage when the answer comes.
- The replica with a lineage's latest attempt is its **owner**. Only the owner can find it late.
- A verdict is **claimed** before it is counted, and the store grants each one once.
- A task has a **part** on each replica that served one of its calls.
- A sidecar whose store does not answer is **alone**, and works as one with no fleet does.

Times are shared on the store's clock. Each exchange measures our offset from it, so a shared time
is off by at most a round trip at each end, and by any jump of that clock. The queue cannot wait
for a look-up, so it orders a retry from another replica by the retry's own deadline. A look-up
that overtakes the announcement of its original finds nothing, and both are then counted.
"""
