"""Sends alerts to a webhook, for deployments that have no Prometheus.

A *condition* is one of the shipped rules, true at one moment. One that holds for long enough
becomes an *alert*, which is firing until it is resolved. Each change is a *message* to the webhook.
"""

from sidecar.telemetry.notify.notifier import Notifier

__all__ = ["Notifier"]
