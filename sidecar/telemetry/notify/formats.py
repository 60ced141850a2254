"""Formats an alert for Slack, an Alertmanager webhook receiver, or Alertmanager's API."""

import hashlib
import html
from typing import Any
from urllib.parse import urlsplit

import msgspec

from sidecar import words
from sidecar.config.schema import Notify, WebhookFormat
from sidecar.incidents.incident import Incident
from sidecar.record import rfc3339
from sidecar.telemetry.notify.alerts import Alert

# Alertmanager forgets an alert that is not sent again. Prometheus uses the same two times.
API_RESEND = 60.0
_API_VALID_FOR = 4 * API_RESEND
_JOB = "llm-sidecar"
# Go's zero time, which is how Alertmanager writes "not ended".
_NOT_ENDED = "0001-01-01T00:00:00Z"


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
    incident = alert.incident
    common = {
        "labels": alert.labels | {"instance": instance, "job": _JOB, "severity": "critical"},
        "annotations": {
            "summary": f"{incident.cause}: {_summary(incident)}",
            "action": f"The advice was: {incident.action}"
            if incident.ended_at
            else incident.action,
            "cause": incident.cause,
            **({"team": incident.team} if incident.team else {}),
            "runbook": f"docs/reference/incidents.md#{incident.cause}",
        },
        "startsAt": incident.started_at,
    }
    if kind == "alertmanager_api":
        ends = incident.ended_at or rfc3339(wall + _API_VALID_FOR)
        return msgspec.json.encode([common | {"endsAt": ends}])
    return msgspec.json.encode(_notification(common, incident.ended_at))


def _summary(incident: Incident) -> str:
    if not incident.ended_at:
        return incident.summary
    start, end = incident.span
    ending = "It is over" if incident.recovered else "The sidecar stopped watching"
    return f"{ending}, after {words.duration(round(end - start))}. At the time: {incident.summary}"


def _notification(common: dict[str, Any], ended_at: str | None) -> dict[str, Any]:
    """What Alertmanager sends to a webhook. Each alert is a group, so each resolves by itself."""
    labels = common["labels"]
    status = "resolved" if ended_at else "firing"
    fingerprint = hashlib.sha256(msgspec.json.encode(labels)).hexdigest()[:16]
    ends = ended_at or _NOT_ENDED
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
    incident, told = alert.incident, alert.delivered
    title = f"{incident.cause}* on {instance}"
    if incident.ended_at:
        opening = ":white_check_mark: *Resolved" if incident.recovered else ":warning: *Unwatched"
        text = f"{opening}: {title}\n{_summary(incident)}"
    else:
        corrected = f", and not {told.cause}" if told and told.cause is not incident.cause else ""
        text = f":red_circle: *{title}{corrected}\n{incident.summary}\n{incident.action}"
    text += f"\n{alert.labels['alertname']}: `sidecar explain {incident.id}`"
    # Slack reads <...> as a link or a mention.
    return html.escape(text, quote=False)
