"""What a service costs, at the user's own prices. There are no others.

A **replica** is one upstream of one sidecar, and is paid for by the hour, whatever it does.
`observed` prices a journal. `resources` needs no prices.
"""
