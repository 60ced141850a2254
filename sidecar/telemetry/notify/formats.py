"""Formats an alert for Slack, an Alertmanager webhook receiver, or Alertmanager's API."""

import hashlib
import html
from typing import Any
from urllib.parse import urlsplit

import msgspec

from sidecar.config.schema import Notify, WebhookFormat
from sidecar.record import rfc3339
from sidecar.telemetry.notify.alerts import Alert
from sidecar.telemetry.notify.conditions import BREACH, DOWN, STALL, format_duration

# Alertmanager forgets an alert that is not sent again. Prometheus uses the same two times.
API_RESEND = 60.0
_API_VALID_FOR = 4 * API_RESEND
_JOB = "llm-sidecar"
# Go's zero time, which is how Alertmanager writes "not ended".
_NOT_ENDED = "0001-01-01T00:00:00Z"
_OVER = {
    BREACH: "{} is no longer in breach",
    STALL: "{} is no longer stalled",
    DOWN: "an engine is ready or loading again",
}


def format_of(settings: Notify) -> WebhookFormat:
    if settings.format != "auto" or settings.webhook is None:
        return settings.format
    url = urlsplit(settings.webhook.secret)
    if url.hostname in ("hooks.slack.com", "hooks.slack-gov.com"):
        return "slack"
    return "alertmanager_api" if url.path.endswith("/api/v2/alerts") else "alertmanager"


def message(kind: WebhookFormat, alert: Alert, instance: str, wall: float) -> bytes:
    if kind == "slack":
        return msgspec.json.encode({"text": _slack_text(alert, instance)})
    subject = alert.subject
    common = {
        "labels": {
            "alertname": subject.alertname,
            subject.label: subject.value,
            "instance": instance,
            "job": _JOB,
            "severity": "critical",
        },
        "annotations": {
            "summary": alert.summary,
            "runbook": f"docs/alerts.md#{subject.alertname.lower()}",
        },
        "startsAt": rfc3339(alert.started_wall),
    }
    if kind == "alertmanager_api":
        ends = rfc3339(alert.resolved_wall or wall + _API_VALID_FOR)
        return msgspec.json.encode([common | {"endsAt": ends}])
    return msgspec.json.encode(_notification(common, alert.resolved_wall))


def _notification(common: dict[str, Any], resolved_wall: float | None) -> dict[str, Any]:
    """What Alertmanager sends to a webhook. Each alert is a group, so each resolves by itself."""
    labels = common["labels"]
    status = "firing" if resolved_wall is None else "resolved"
    fingerprint = hashlib.sha256(msgspec.json.encode(labels)).hexdigest()[:16]
    ends = _NOT_ENDED if resolved_wall is None else rfc3339(resolved_wall)
    rest = {"status": status, "endsAt": ends, "generatorURL": "", "fingerprint": fingerprint}
    return {
        "version": "4",
        "receiver": _JOB,
        "status": status,
        "alerts": [common | rest],
        "groupKey": fingerprint,
        "groupLabels": labels,
        "commonLabels": labels,
        "commonAnnotations": common["annotations"],
        "externalURL": "",
        "truncatedAlerts": 0,
    }


def _slack_text(alert: Alert, instance: str) -> str:
    name, _, value = alert.subject
    if alert.resolved_wall is None:
        text = f":red_circle: *{name}* on {instance}\n{alert.summary}"
    else:
        # Not "all is well": a breach also ends when everyone has given up.
        over = _OVER[name].format(value)
        lasted = format_duration(max(0.0, alert.resolved_wall - alert.started_wall))
        text = f":white_check_mark: *Resolved: {name}* on {instance}\n{over}, after {lasted}"
    # Slack reads <...> as a link or a mention.
    return html.escape(text, quote=False)
