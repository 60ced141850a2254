"""Forecasts demand hour by hour, and the replicas that it will need.

An *hour's peak* is its busiest five minutes, as a rate. A *measure* is one thing whose peak is
forecast, such as requests. A *slot* is an hour of the week on the local clock, from Monday 00:00.
Hours are counted from the first of the history, and one that was not observed is NaN.
"""
