"""Says whether people are being served as promised and, if not, why. No I/O and no clock.

Every few seconds the **monitor** makes an **observation** of the requests and the engines. The
**judge** reads nothing else, so a journal's observations give it the same **incidents** again. It
compares the time since a trouble began with the **normal**, which is the calm time before that.

To add a cause, name it in `incident.py`. Find it in `faults.py` if it shows directly, or in
`overload.py` if it is a change from the normal. Add a trouble to `tests/incidents/test_causes.py`
and `benchmarks/incidents/scenarios.py`.
"""
