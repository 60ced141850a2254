"""Links the records of several replicas after the fact, by their keyed hashes.

- A **piece** is what one sidecar took for a whole lineage, and a **part** is the same of a task.
"""

from sidecar.planning.linking.lineages import link_replicas

__all__ = ["link_replicas"]
