"""Measure the figures of docs/theory.md: `python benchmarks/theory.py [SECTION ...]`."""

import sys
import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize_scalar

from fl.config import Config, DataConfig, ModelConfig
from fl.data import load_dataset
from fl.experiment import prepare
from fl.inference import fit
from fl.metrics.predicted import predicted_error
from fl.studies.measures.crossed import crossed
from fl.studies.measures.estimators import minimisers
from fl.theory import misspecified
from fl.theory.aliasing import Spectrum
from fl.theory.learning_curves import Spectra, expected_error
from fl.theory.rates import Matern
from fl.theory.torus import draw, losses
from fl.theory.torus_error import error_exponent, interpolation_error


def spread(values: np.ndarray) -> str:
    return f"{np.mean(values):.4f} ± {np.std(values):.4f}"


def ratio(predicted: float, simulated: float | np.floating) -> str:
    return f"{predicted:.4g}/{simulated:.4g} = {predicted / simulated:.3f}"


def smoothness() -> None:
    """The two estimates of t."""
    for dim, s, q, draws in (1, 2.5, 9, 1000), (1, 2.5, 13, 200), (2, 4.0, 6, 200), (2, 4.0, 7, 200):
        y = draw(Spectrum(s, 0.0, dim), 2**q, np.random.default_rng(0), draws)
        limit, width = (s - dim / 2) / 2, 1 / np.sqrt(y[0].size)

        def curve(t: float, y: np.ndarray = y, dim: int = dim) -> np.ndarray:
            return np.array(losses(y, Spectrum(t, 0.0, dim)))

        bayes = minimisers(lambda t: curve(t)[0], s - width, s + width)
        flow = minimisers(lambda t: curve(t)[1], limit - 0.1, limit + 0.3)
        print(f"d={dim} s={s} q={q} draws={draws}: EB {spread(bayes)}, KF {spread(flow)}")


def amplitude() -> None:
    """Empirical Bayes on σ² and τ, and Kernel Flow on τ, for d = 1 and s = 2.5."""
    y = draw(Spectrum(2.5), 512, np.random.default_rng(0), 1000)

    def profiled(t: float) -> np.ndarray:
        found = losses(y, Spectrum(t))
        # yᵀK⁻¹y is N − 1 times the likeliest variance.
        return found.empirical_bayes + 511 * (1 - found.variance + np.log(found.variance))

    joint = minimisers(profiled, 2.3, 2.7)
    variances = np.array([losses(one, Spectrum(t)).variance for one, t in zip(y, joint, strict=True)])
    too_small = minimisers(lambda t: np.asarray(losses(10 * y, Spectrum(t)).empirical_bayes), 2.05, 2.2)
    print(f"σ² with t known {spread(np.asarray(losses(y, Spectrum(2.5)).variance))}")
    print(f"jointly t {spread(joint)}, σ² {spread(variances)}; t at σ²/100 {spread(too_small)}")
    for q in 7, 9, 11:
        y, grid = draw(Spectrum(2.5, 10.0), 2**q, np.random.default_rng(0), 500), np.linspace(0, 5, 126)
        bayes, flow, _ = grid[np.array([losses(y, Spectrum(2.5, np.exp(u))) for u in grid]).argmin(0)]
        print(f"q={q}: log τ (truth 2.30, searched on [0, 5]): EB {spread(bayes)}, KF {spread(flow)}")


def error() -> None:
    """The L² error of interpolation, for d = 1 and s = 2.5."""
    best = minimize_scalar(lambda t: np.log(interpolation_error(t, 2.5, 9, zero_mean=True)), bounds=(1, 4))
    print(f"q=9: least at t = {best.x:.4f}, where it is {np.exp(best.fun):.6e}")
    for t in 0.75, 1.0, 1.25, 2.5:
        slope = np.log2(interpolation_error(t, 2.5, 10) / interpolation_error(t, 2.5, 9))
        print(f"t={t}: slope {slope:.2f} from q=9 to 10, limit {-error_exponent(t, 2.5):.0f}")


def misspecification() -> None:
    """200 draws on 1024 nodes, of which 256 are seen."""
    rng = np.random.default_rng(0)
    cases = {
        "known coefficient": lambda: misspecified.variable_coefficient(rng, 200, known=True),
        "wrong coefficient": lambda: misspecified.variable_coefficient(rng, 200, known=False),
        "jump, right source": lambda: misspecified.jump_position(rng, 200),
        "jump, smoother source": lambda: misspecified.jump_position(rng, 200, source_smoothness=5.0),
        "the same at 0.502": lambda: misspecified.jump_position(rng, 200, source_smoothness=5.0, jump=0.502),
        "Green's function": misspecified.deterministic_truth,
    }
    for name, case in cases.items():
        bayes, flow = case().estimates()
        print(f"{name}: EB {spread(bayes)}, KF {spread(flow)}")


def _wrapped(kernel: Matern) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """On the unit circle, interpolated in a table of 2^16 gaps."""
    table = np.fft.irfft(kernel.periodic(modes=2**16 + 1)[::2], norm="forward")
    return lambda x, z: np.interp((x - z.T) % 1, np.linspace(0, 1, 2**16 + 1), np.append(table, table[0]))


def learning() -> None:
    """Predicted over simulated error at n = 200, from 50 draws of the inputs."""
    rng, noise = np.random.default_rng(0), 0.1**0.5
    teachers = [Matern(nu, 0.1) for nu in (0.5, 1.5, 2.5)]
    for student, teacher in [*((a, b) for a in teachers for b in teachers), (Matern(1.5, 0.2), teachers[0])]:
        pair = _wrapped(student), _wrapped(teacher)
        simulated = np.mean(
            [expected_error(*pair, *np.split(rng.random((328, 1)), [200]), noise) for _ in range(50)]
        )
        predicted = Spectra(student.periodic(), teacher.periodic()).error(200, noise)
        print(f"circle, {tuple(student)} on {tuple(teacher)}: {ratio(predicted, simulated)}")
    pairs = ("rbf", "rbf"), ("rbf", "matern12"), ("matern32", "matern32"), ("matern12", "matern12")
    for sd in 0.3, 0.1:
        for kernel, name in pairs:
            data = DataConfig(teacher=name, n_train=200, noise=sd)
            config = Config(model=ModelConfig(kind="gp", kernel=kernel), data=data)
            experiment = prepare(config)
            predicted = predicted_error(fit(experiment.method), experiment.dataset)[0]["f/error_predicted"]
            truth, own = (
                experiment.dataset.truth,
                load_dataset(Config(data=replace(data, teacher=kernel))).truth,
            )
            assert truth is not None and own is not None
            inputs = (np.split(rng.uniform(-2, 2, (328, 1)), [200]) for _ in range(50))
            simulated = np.mean([expected_error(own.kernel, truth.kernel, x, test, sd) for x, test in inputs])
            print(f"a run, {kernel} on {name}, noise {sd}: {ratio(predicted, simulated)}")


def decomposition() -> None:
    """An average of three bases of 64 features on 32 rows, with 16 seeds of each source."""
    model = ModelConfig(kind="average", width=64, lengthscale=1.0, limit_weight=0.9)
    config = Config(model=model, data=DataConfig(lengthscale=2.0, n_train=32))
    for call in "first", "second":
        began = time.process_time()
        design = crossed(config, inputs=16, noise=16, features=16)
        print(f"{call} call: {design.fits.weights.size} fits in {time.process_time() - began:.1f} CPU s")
    components, split = design.variance_components(), design.bias_split()
    print(f"error {np.mean(design.errors**2):.6e}, sum of its terms {sum(components.values()):.6e}")
    print(
        f"bias {components['bias']:.6e}, sum of its terms {sum(split):.6e}\n{split}\n{design.kernel_bias()}"
    )


SECTIONS = {
    each.__name__: each for each in (smoothness, amplitude, error, misspecification, learning, decomposition)
}

if __name__ == "__main__":
    for section in [SECTIONS[name] for name in sys.argv[1:] or SECTIONS]:
        print(f"\n{section.__doc__}")
        section()
