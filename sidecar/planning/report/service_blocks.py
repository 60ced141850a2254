"""Moved to `pages.report_service`. This file goes once nothing imports it."""

from sidecar.planning.pages.report_service import *  # noqa: F403
