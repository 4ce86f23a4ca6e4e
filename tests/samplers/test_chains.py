"""`nuts`, `sgld`, `sghmc` and `mclmc` against closed forms and a reference posterior."""

import jax
import numpy as np
import pytest
from blackjax.diagnostics import effective_sample_size

from fl.errors import InputError, NumericalError
from fl.inference import fit
from fl.inference.sgmcmc.step_rule import HEAT

MODEL = {"kind": "rff", "width": 6, "output_bias": True, "noise": 1.0}
DATA = {"n_train": 30, "tasks": 2, "noise": 1.0}
OPTIONS = {
    "nuts": {},
    "sgld": {"batch_size": 15, "cycle_steps": 150},
    "sghmc": {"batch_size": 15, "cycle_steps": 150},
    "mclmc": {"cycle_steps": 10},
}
DRAWS = 600

_ess = jax.jit(effective_sample_size)


def standard_errors(values, chains=4):
    """Of the mean of each column of (draws, columns)."""
    columns = values.T.reshape(values.shape[1], chains, -1)
    return np.array([column.std() / float(_ess(column)) ** 0.5 for column in columns])


def whitened_readouts(posterior):
    """Along the axes of the closed-form posterior, where exact draws are independent standard normals."""
    design = np.asarray(jax.jit(lambda model, x: model.design(x))(posterior.model, posterior.x))
    noise = float(posterior.model.noise())
    precision = np.eye(design.shape[1]) + design.T @ design / noise**2
    mean = np.linalg.solve(precision, design.T @ np.asarray(posterior.y) / noise**2)
    values, axes = np.linalg.eigh(precision)
    return (np.sqrt(values)[:, None] * (axes.T @ (posterior.readout - mean))).reshape(len(posterior), -1)


def assert_standard_normal(white, excess_variance):
    assert (standard_errors(white) < 0.1).all()
    assert (abs(white.mean(0)) < 4 * standard_errors(white)).all()
    assert (abs((white**2).mean(0) - 1) < 4 * standard_errors(white**2) + excess_variance).all()


@pytest.mark.parametrize("name", OPTIONS)
def test_conjugate_posterior(build, name):
    posterior = fit(build(MODEL, DATA, method=name, draws=DRAWS, **OPTIONS[name]))
    assert_standard_normal(whitened_readouts(posterior), 0 if name == "nuts" else HEAT)
    assert posterior.metrics["mcmc/divergences"] == 0


@pytest.mark.parametrize("name", OPTIONS)
def test_chunks_and_extension_change_no_draw(build, in_chunks, assert_same, name):
    short, long = (build(MODEL, DATA, method=name, warmup=24, draws=n, **OPTIONS[name]) for n in (5, 30))
    assert_same(in_chunks(long), in_chunks(long, in_chunks(short, single=True)))


@pytest.mark.slow
def test_sghmc_is_not_heated_by_minibatches_whose_noise_far_exceeds_its_own(build):
    data = DATA | {"n_train": 1000, "dim": 4}
    posterior = fit(build(MODEL, data, method="sghmc", draws=300, batch_size=32, cycle_steps=100))
    assert_standard_normal(whitened_readouts(posterior), HEAT)
    # Each row's gradient has the variance of its curvature. Friction α alone would leave this much heat.
    step, friction, curvature = (
        posterior.metrics[f"mcmc/{n}"] for n in ("step_size", "friction", "curvature")
    )
    assert step * curvature * 1000 / 32 / (2 * friction) > 5


@pytest.mark.parametrize("noise", [0.01, 0.003, 0.001])
def test_sghmc_on_all_rows_is_not_heated_along_its_stiffest_axes(build, noise):
    model, data = MODEL | {"noise": noise}, DATA | {"dim": 4}
    white = whitened_readouts(fit(build(model, data, method="sghmc", draws=200, cycle_steps=150)))
    variances = (white[:, -6:] ** 2).mean(0)
    assert variances.min() > 0.7 and variances.max() < 1.4


@pytest.mark.parametrize("name", ["sgld", "sghmc", "mclmc"])
def test_warm_up_begins_with_a_fit(build, name):
    """Its first quarter ends near the mode, however far that is in the posterior's sds."""
    method = build(
        MODEL | {"noise": 0.3}, DATA, method=name, **OPTIONS[name] | {"cycle_steps": 200, "warmup": 40}
    )
    records = method.advance(method.init(), 10)[1]
    design = np.asarray(jax.jit(lambda p: p.model.design(p.x))(method.problem))
    precision = np.eye(7) + design.T @ design / 0.3**2
    mode = np.linalg.solve(precision, design.T @ np.asarray(method.problem.y) / 0.3**2)
    errors = records["readout"][:, -1] - mode
    nats = np.einsum("cit,ij,cjt->c", errors, precision, errors) / 2
    assert nats.max() < 1, "a posterior draw lies about 7 nats below the mode"


@pytest.mark.parametrize("name", ["sgld", "sghmc", "mclmc"])
@pytest.mark.parametrize("noise", [1e-4, 30.0])
def test_derived_steps_are_stable_at_any_noise(build, in_chunks, name, noise):
    method = build(MODEL | {"noise": noise}, DATA, method=name, draws=20, **OPTIONS[name])
    assert not in_chunks(method).records["divergent"].any()


@pytest.mark.parametrize("name", ["sgld", "sghmc"])
def test_a_given_step_is_used_and_blamed(build, in_chunks, name):
    options = OPTIONS[name] | {"method": name, "warmup": 2, "draws": 2}
    progress = in_chunks(build(MODEL, DATA, learning_rate=1e-4, **options))
    assert (progress.records["step_size"] == 1e-4).all() and (progress.state.scales == 1).all()
    assert in_chunks(build(MODEL, DATA, **options)).state.scales.min() < 1
    for warmup in 1, 2:
        with pytest.raises(NumericalError, match="learning_rate` is too large"):
            fit(build(MODEL, DATA, learning_rate=1.0, **options | {"warmup": warmup}))


@pytest.mark.parametrize("target", [1e-6, 1e-3])
def test_mclmc_meets_its_energy_variance_and_says_that_it_is_approximate(build, target):
    posterior = fit(build(MODEL, DATA, method="mclmc", energy_variance=target, cycle_steps=30, draws=DRAWS))
    assert 0.5 < posterior.metrics["mcmc/energy_variance"] / target < 2
    (warning,) = posterior.warnings
    assert posterior.converged and "approximate" in warning and "R-hat does not show" in warning


def test_mclmc_warns_of_steps_that_warm_up_did_not_shorten_enough(build):
    posterior = fit(
        build(MODEL | {"noise": 0.01}, DATA, method="mclmc", warmup=0, draws=20, energy_variance=1e-20)
    )
    assert not posterior.converged and any("energy's variance" in each for each in posterior.warnings)


def test_mclmc_refuses_a_single_weight(build):
    with pytest.raises(InputError, match="at least two weights"):
        build({"kind": "rff", "width": 1, "output_bias": False}, {"n_train": 5}, method="mclmc")


def test_nuts_warns_of_saturated_trees_and_points_to_hmc(build):
    posterior = fit(build(MODEL, DATA, method="nuts", tree_depth=1, warmup=24, draws=5))
    assert not posterior.converged
    assert any("cut short" in warning and "HMC" in warning for warning in posterior.warnings)


def _summaries(draw, probes):
    return draw.model.gram(probes[8:9], probes)[0], draw.predict(probes)[0][:, 0]


@pytest.mark.slow
def test_nuts_matches_the_tiny_reference(build, reference):
    model, data, expected = reference("tiny")
    method = build(model, data, method="nuts", draws=4 * DRAWS)
    posterior = fit(method)
    gram_row, f = posterior.each(_summaries, method.problem.probes)
    evidence = posterior.monitors["log_evidence"].reshape(-1, 1)
    for name, values in {"gram_row_8": gram_row, "conditional_mean": f, "log_evidence": evidence}.items():
        error = np.hypot(standard_errors(values), expected[name]["mcse"])
        assert (abs(values.mean(0) - expected[name]["mean"]) < 4 * error).all(), name
    spread = (f - np.array(expected["conditional_mean"]["mean"])) ** 2
    assert (abs(spread.mean(0) - np.square(expected["f_sd"])) < 4 * standard_errors(spread)).all()


@pytest.mark.parametrize("name", ["sgld", "sghmc"])
def test_a_cycle_never_passes_over_all_rows(build, name):
    """The rows enter the program only to be indexed."""
    from fl.inference.sgmcmc.cyclical import Settings, _init

    rows = 1009
    method = build(MODEL, DATA | {"n_train": rows}, method=name, batch_size=15)
    key, shared = method.key, (method.problem, Settings(np.int64(4), np.int64(9), np.float64(0)))
    state = jax.eval_shape(_init, method.problem, key)
    program = jax.make_jaxpr(method.cycle(15))(shared, state, key, np.int64(0))

    def operations_on_rows(jaxpr):
        for equation in jaxpr.eqns:
            inner = [getattr(value, "jaxpr", value) for value in jax.tree.leaves(equation.params)]
            if inner := [value for value in inner if hasattr(value, "eqns")]:
                yield from (name for body in inner for name in operations_on_rows(body))
            elif any(rows in variable.aval.shape for variable in [*equation.invars, *equation.outvars]):
                yield equation.primitive.name

    assert set(operations_on_rows(program.jaxpr)) == {"gather"}


@pytest.mark.slow
@pytest.mark.parametrize("name", OPTIONS)
def test_no_rows_give_the_prior(build, name):
    posterior = fit(build({"width": 2, "learn": ("noise",)}, {"n_train": 0}, method=name))
    weights = posterior.theta["network/layers/0"][:, :, 0]
    white = np.column_stack([weights, posterior.theta["noise"], posterior.readout[:, :, 0]])
    assert_standard_normal(white, 0 if name == "nuts" else HEAT)
