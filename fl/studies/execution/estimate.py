"""About how long a fit will take."""

from fl.config.adapters.method import flags_of
from fl.inference import Method
from fl.inference.collapsed.moves import Target
from fl.inference.collapsed.schedule import gradient_work
from fl.models.torus import TorusModel

MULTIPLY_ADDS = 3e9
"""Per second, on one core."""
FFT_WORK = 1e4
"""What a gradient on the torus is worth in those, per row."""
GRADIENTS = {"hmc": 15, "nuts": 200, "smc": 30}
"""Per iteration, or per particle."""


def rough_seconds(method: Method) -> float:
    """From the arithmetic that its gradients need, and the usual cost of metrics and tracking."""
    config = flags_of(method)
    iterations = (config.chains or 0) * ((config.warmup or 0) + (config.draws or config.particles or 0))
    searched = (config.starts or config.members or 1) * (config.steps or 0) / 4
    gradients = iterations * GRADIENTS.get(config.method, config.cycle_steps or 0) + searched + 1
    target = Target(*method.problem[:3])
    work = FFT_WORK * target.y.size if isinstance(target.model, TorusModel) else gradient_work(target)
    return (3.0 if iterations else 0.7) + gradients * work / MULTIPLY_ADDS
