"""Readings taken on the side, never on a request's path. `runner` runs them all.

`client` asks, `identify` names the engine, and `health` keeps an `UpstreamStatus` current.
`engine`, `gpu` and `host` are the probes that `polling` repeats. `lifecycle` and
`model_loads` make events, and the `doctor` modules work out once what can be measured.

To add a probe, write an async function that returns a `Round` of samples, and add it to `reads` in
`runner.py`. Each sample names a metric of the catalogue.
"""
