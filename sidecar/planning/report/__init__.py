"""Reports on a trace: its demand, the service that it got, and why some of it was late.

**Demand** counts roots, so that a retry storm is not taken for growth. **Service** judges lineages,
and counts outcomes by request. Both hold plain structs, whose fields are the JSON that users see.
"""
