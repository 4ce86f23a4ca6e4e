"""About how long cells will take."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import median
from typing import TYPE_CHECKING

from fl.inference import Method
from fl.inference.effort import gradient_work
from fl.inference.moves import Target
from fl.models.torus import TorusModel

if TYPE_CHECKING:
    from fl.studies.tasks import Task

MULTIPLY_ADDS = 3e9
"""Per second, on one core."""
FFT_WORK = 1e4
"""What a gradient on the torus is worth in those, per row."""
GRADIENTS = {"hmc": 15, "nuts": 200, "smc": 30}
"""Per iteration, or per particle."""


def rough_seconds(method: Method) -> float:
    """From the arithmetic that its gradients need, and the usual cost of metrics and tracking."""
    config = method.config
    iterations = (config.chains or 0) * ((config.warmup or 0) + (config.draws or config.particles or 0))
    searched = (config.starts or config.members or 1) * (config.steps or 0) / 4
    gradients = iterations * GRADIENTS.get(config.method, config.cycle_steps or 0) + searched + 1
    target = Target(*method.problem[:3])
    work = FFT_WORK * target.y.size if isinstance(target.model, TorusModel) else gradient_work(target)
    return (3.0 if iterations else 0.7) + gradients * work / MULTIPLY_ADDS


def seconds_left(waiting: Sequence["Task"], finished: Iterable[tuple["Task", float]], workers: int) -> float:
    """Finished cells of the same shape are the guide, where there are any. Each shape is compiled once."""
    times = defaultdict(list)
    for task, seconds in finished:
        times[task.shape].append(seconds)
    usual = {shape: median(values) for shape, values in times.items()}
    waiting = [task for task in waiting if not task.refusal]
    compiling = {task.shape: 10 if task.config.inference.chains else 2 for task in waiting}
    total = sum(usual.get(task.shape, task.seconds) for task in waiting) + sum(compiling.values())
    return total / max(min(workers, len(waiting)), 1)
