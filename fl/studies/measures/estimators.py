"""Empirical Bayes and Kernel Flow on many draws at once, for their losses and their spread."""

from collections.abc import Callable
from functools import partial

import numpy as np
from jaxtyping import Float

from fl.config import DataConfig
from fl.errors import InputError
from fl.memory import require_memory
from fl.theory import misspecified
from fl.theory.aliasing import Spectrum
from fl.theory.lattice import require_side
from fl.theory.torus import draw, losses

METHODS = ("eb", "kf")
GRID, ZOOMS = 21, 3
LOG_TAU_REACH = 2.5


def minimisers(loss: Callable[[float], np.ndarray], low: float, high: float) -> Float[np.ndarray, " draws"]:
    """Each draw's minimiser, from ever finer grids and then a parabola. The ends stand for all beyond."""
    for _ in range(ZOOMS):
        grid = np.linspace(low, high, GRID)
        curves = np.array([loss(value) for value in grid])
        best = curves.argmin(0).clip(1, GRID - 2)
        low, high = grid[best.min() - 1], grid[best.max() + 1]
    left, middle, right = (curves[best + step, np.arange(len(best))] for step in (-1, 0, 1))
    bend = np.maximum(left - 2 * middle + right, np.finfo(float).tiny ** 0.5)
    return grid[best] + (grid[1] - grid[0]) * ((left - right) / (2 * bend)).clip(-1, 1)


def _summary(estimates: dict[str, np.ndarray]) -> dict[str, float]:
    means = {name: float(values.mean()) for name, values in estimates.items()}
    return means | {f"{name}_sd": float(values.std(ddof=1)) for name, values in estimates.items()}


def on_the_torus(data: DataConfig, rng: np.random.Generator, draws: int) -> dict[str, float]:
    """Each parameter of the teacher is estimated with the others known."""
    if data.teacher != "torus" or data.noise:
        raise InputError('a torus cell needs data.teacher = "torus" and data.noise = 0')
    require_memory(16 * draws * data.n_train, "these draws", "lower cell.draws or data.n_train")
    truth = Spectrum(data.smoothness, data.tau, data.dim)
    y = draw(truth, require_side(data.n_train, data.dim), rng, draws)

    def loss(method: int, smoothness: float, tau: float = data.tau) -> np.ndarray:
        return np.asarray(losses(y, Spectrum(smoothness, tau, data.dim))[method])

    estimates, curves = {"eb/variance": data.variance * np.asarray(losses(y, truth).variance)}, {}
    low, high = data.dim / 2 + 0.05, data.smoothness + 0.5
    for method, name in enumerate(METHODS):
        estimates[f"{name}/estimate"] = minimisers(partial(loss, method), low, high)
        for t in np.arange(np.ceil(10 * low), 10 * data.smoothness + 3) / 10:
            curves[f"{name}/loss/{t:g}"] = float(loss(method, t).mean() / (1 if method else data.n_train))
        if data.tau:
            reach = np.log(data.tau) - LOG_TAU_REACH, np.log(data.tau) + LOG_TAU_REACH
            at = partial(loss, method, data.smoothness)
            estimates[f"{name}/log_tau"] = minimisers(lambda u, at=at: at(np.exp(u)), *reach)  # type: ignore[misc]
    return _summary(estimates) | curves


def when_misspecified(case: str, nodes: int, rng: np.random.Generator, draws: int) -> dict[str, float]:
    """The estimates of a smoothness, or of a jump's position, from a quarter of the nodes."""
    experiments: dict[str, Callable[..., misspecified.Curves]] = {
        "known-coefficient": partial(misspecified.variable_coefficient, known=True),
        "wrong-coefficient": partial(misspecified.variable_coefficient, known=False),
        "jump": misspecified.jump_position,
        "smooth-source": partial(misspecified.jump_position, source_smoothness=5.0),
        "moved-jump": partial(misspecified.jump_position, source_smoothness=5.0, jump=0.502),
    }
    found = experiments[case](rng, draws, mesh=misspecified.Mesh(nodes, nodes // 4)).estimates()
    return _summary({f"{name}/estimate": values for name, values in zip(METHODS, found, strict=True)})
