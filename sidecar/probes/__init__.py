"""Readings taken from an upstream on the side, never on a request's path.

`client` asks, `identify` names the engine, `health` keeps an `UpstreamStatus` current, and the
`doctor` modules work out once what can be measured.
"""
