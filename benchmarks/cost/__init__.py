"""What the sidecar costs, beside other proxies. `docs/reference/performance.md` gives the method.

A *part* is one kind of load, and gives some rows of the table. A *turn* is one freshly started
proxy under load. A *round* gives every proxy one turn. A *window* is the measured span of a load.
"""
