"""A discrete-event simulation of clients, the sidecar and its engines.

A *demand* is what clients ask for, a *model* is how one replica serves it, and a *scenario* is
the deployment and any change to the demand. The scheduler and the judge are the sidecar's own.
"""

from sidecar.planning.simulate.calibration import EngineCalibration, LoadLevel, load_level
from sidecar.planning.simulate.demand import Demand, demand_of
from sidecar.planning.simulate.model import EngineModel
from sidecar.planning.simulate.run import ClassRun, SimulationRun
from sidecar.planning.simulate.scenario import Controller, PlanError, ScalingSignal, Scenario
from sidecar.planning.simulate.simulation import simulate

__all__ = [
    "ClassRun",
    "Controller",
    "Demand",
    "EngineCalibration",
    "EngineModel",
    "LoadLevel",
    "PlanError",
    "ScalingSignal",
    "Scenario",
    "SimulationRun",
    "demand_of",
    "load_level",
    "simulate",
]
