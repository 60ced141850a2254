"""A streaming reverse proxy that tells the truth about how long people wait for an LLM server.

The command line, config, headers, routes, record and metrics are the public interface.
Every Python name in this package is internal.
"""

__version__ = "0.1.0"
