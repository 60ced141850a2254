"""Moved to `pages.report_incidents`. This file goes once nothing imports it."""

from sidecar.planning.pages.report_incidents import *  # noqa: F403
