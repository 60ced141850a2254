"""Sends incidents to a webhook, for deployments that have no Prometheus.

Each incident is one *alert*, which is firing until it is resolved. Its opening, a change of its
cause and its end are each a *message* to the webhook.
"""

from sidecar.telemetry.notify.notifier import Notifier

__all__ = ["Notifier"]
