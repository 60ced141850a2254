"""Works out what a service costs, at the prices in the user's config. None are built in.

A **replica** is one upstream of one sidecar, and is paid for by the hour, whatever it does.
`observed` prices a journal. `resources` needs no prices.
"""
