"""Fixed, reactive and forecast-led scaling, compared in the simulator."""

from sidecar.planning.scaling.comparison import Scaling, compare_scaling
from sidecar.planning.scaling.section import scaling_section

__all__ = ["Scaling", "compare_scaling", "scaling_section"]
