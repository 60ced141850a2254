"""Adds the comparisons of deployments and of scaling strategies to a plan."""

from sidecar.planning.cost.prices import NO_PRICES
from sidecar.planning.forecast.scaling import compare_scaling
from sidecar.planning.pages import Section
from sidecar.planning.pages.scaling import scaling_section
from sidecar.planning.plan.deployment_blocks import deployments_section
from sidecar.planning.plan.deployments import compare_deployments
from sidecar.planning.plan.result import Plan
from sidecar.planning.plan.study import Study


def add_comparisons(plan: Plan, study: Study, *, scaling: bool) -> list[Section]:
    sections = []
    if study.scenario.config.prices:
        plan.cost = deployments = compare_deployments(study)
        sections.append(deployments_section(deployments))
    else:
        plan.notes.append(NO_PRICES)
    if scaling:
        plan.scaling = strategies = compare_scaling(study)
        sections.append(scaling_section(strategies))
    return sections
