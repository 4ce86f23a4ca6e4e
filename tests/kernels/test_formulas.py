import jax
import numpy as np
import pytest
from scipy import integrate, special
from sklearn.gaussian_process import kernels as sk

from fl.kernels import (
    RBF,
    Envelope,
    InfiniteNetwork,
    Linear,
    Matern,
    Matern12,
    Matern32,
    Matern52,
    Nonstationary,
    Periodic,
    RationalQuadratic,
)
from fl.kernels.matern import matern

RNG = np.random.default_rng(0)
X, Z = RNG.uniform(-2, 2, (2, 24, 3))
X[1], Z[0] = X[0], X[0]
SCALES = np.array([0.5, 1.0, 2.0])


def bessel(rho, nu):
    r = np.sqrt(2 * nu) * np.where(rho > 0, rho, 1)
    log_k = (1 - nu) * np.log(2) - special.gammaln(nu) + nu * np.log(r) + np.log(special.kve(nu, r)) - r
    return np.where(rho > 0, np.exp(log_k), 1)


@pytest.mark.parametrize(
    ("kernel", "reference"),
    [
        (RBF(0.7), sk.RBF(0.7)),
        (Matern12(SCALES), sk.Matern(SCALES, nu=0.5)),
        (Matern32(SCALES), sk.Matern(SCALES, nu=1.5)),
        (Matern52(0.7), sk.Matern(0.7, nu=2.5)),
        (Matern(SCALES, 0.8), sk.Matern(SCALES, nu=0.8)),
        (RationalQuadratic(0.7, 2.3), sk.RationalQuadratic(0.7, 2.3)),
        (
            np.float64(2) * Linear() * RBF(SCALES) + RBF(3.0),
            2 * sk.DotProduct(0) * sk.RBF(SCALES) + sk.RBF(3),
        ),
    ],
)
def test_kernels_match_scikit_learn(kernel, reference):
    np.testing.assert_allclose(kernel(X, Z), reference(X, Z), atol=1e-10)
    np.testing.assert_allclose(kernel.diagonal(X), reference.diag(X))


def test_periodic_is_a_product_of_exp_sine_squareds():
    lines = [sk.ExpSineSquared(SCALES[d], 1.3)(X[:, [d]], Z[:, [d]]) for d in range(3)]
    np.testing.assert_allclose(Periodic(SCALES, 1.3)(X, Z), np.prod(lines, 0), atol=1e-13)


def test_an_envelope_scales_the_functions_of_another_kernel():
    left, right = (np.prod((rows + np.hypot(rows, 1)) ** np.log(SCALES), axis=1) for rows in (X, Z))
    kernel = RBF(0.7) * Envelope(SCALES)
    np.testing.assert_allclose(kernel(X, Z), np.diag(left) @ sk.RBF(0.7)(X, Z) @ np.diag(right))
    np.testing.assert_allclose(kernel.diagonal(X), left**2)


def test_matern_matches_the_bessel_formula():
    rho = np.r_[0, np.logspace(-25, 0, 500), np.linspace(1, 150, 3000)]
    compiled = jax.jit(matern)
    for nu in [*np.geomspace(0.3, 10, 25), 1.0]:
        np.testing.assert_allclose(compiled(rho**2, float(nu)), bessel(rho, nu), rtol=0, atol=1e-10)
    far = rho > 1e-12
    np.testing.assert_allclose(compiled(rho**2, 0.05)[far], bessel(rho, 0.05)[far], rtol=0, atol=1e-6)
    np.testing.assert_allclose(compiled(rho**2, 1e12), np.exp(-(rho**2) / 2), rtol=0, atol=1e-9)
    assert compiled(rho**2, 0.8)[0] == 1


@jax.jit
def curvatures(kernel, distances):
    def along(distance):
        return kernel.gram(distance.reshape(1, 1), np.zeros((1, 1)))[0, 0]

    return jax.vmap(jax.grad(jax.grad(along)))(distances)


@pytest.mark.parametrize(
    "kernel", [Matern32(0.7), Matern52(0.7), *(Matern(0.7, nu) for nu in (1.05, 1.3, 2.0, 2.5, 7.0))]
)
def test_a_materns_second_derivative_is_right_at_and_near_zero(kernel):
    """(r^ν K_ν)″ = r^ν K_{ν−2} − r^(ν−1) K_{ν−1}."""
    nu, distances = kernel.smoothness, np.r_[0, np.logspace(-10, 1, 89)]
    r = np.sqrt(2 * nu) * distances[1:] / 0.7
    bent = r**nu * special.kv(nu - 2, r) - r ** (nu - 1) * special.kv(nu - 1, r)
    expected = np.r_[-nu / (nu - 1), 2 * nu * 2 ** (1 - nu) / special.gamma(nu) * bent] / 0.7**2
    np.testing.assert_allclose(curvatures(kernel, distances), expected, rtol=1e-5, atol=1e-6)


def test_the_fourth_derivative_of_matern52_at_zero():
    def along(distance):
        return Matern52(0.7).gram(distance.reshape(1, 1), np.zeros((1, 1)))[0, 0]

    fourth = jax.jit(jax.grad(jax.grad(jax.grad(jax.grad(along)))))
    assert fourth(0.0) == pytest.approx(25 / 0.7**4)


@pytest.mark.parametrize("make", [Matern12, Matern32, lambda scale: Matern(scale, 0.8)])
def test_a_materns_gradient_at_repeated_rows_holds_in_float32(make):
    slope = jax.jit(jax.grad(lambda scale, x: make(scale).gram(x, x).sum()))
    with jax.enable_x64(False):
        rough = slope(np.float32(0.7), X.astype(np.float32))
    assert float(rough) == pytest.approx(float(slope(0.7, X)), rel=1e-3)


def test_close_points_far_from_the_origin_keep_their_distance():
    x = np.full((24, 3), 1e6)
    x[:, 0] += np.arange(24) * 2.0**-30
    np.testing.assert_allclose(-np.log(Matern12(SCALES)(x, x)[0]), np.arange(24) * 2.0**-29, rtol=1e-6)


def paciorek_stein(x, z, left, right, blend):
    def local(rows):
        share = (1 + np.tanh(rows[:, 0] / blend)) / 2 if blend else 1.0 * (rows[:, 0] >= 0)
        lengthscale, nu = (a ** (1 - share) * b**share for a, b in zip(left, right, strict=True))
        return lengthscale**2 / nu, nu

    (a, nu), (b, mu) = local(x), local(z)
    mean_a, mean_nu = np.add.outer(a, b) / 2, np.add.outer(nu, mu) / 2
    rho = np.linalg.norm(x[:, None] - z[None], axis=2) / np.sqrt(mean_a * mean_nu)
    gammas = special.gamma(mean_nu) / np.sqrt(np.outer(special.gamma(nu), special.gamma(mu)))
    return (np.outer(a, b) ** 0.25 / np.sqrt(mean_a)) ** x.shape[1] * gammas * bessel(rho, mean_nu)


@pytest.mark.parametrize(("right_smoothness", "blend"), [(None, 0.3), (4.0, 0.0), (4.0, 0.3)])
def test_nonstationary_follows_its_formula(right_smoothness, blend):
    kernel = Nonstationary(2.0, 0.7, 0.6, right_smoothness, blend)
    wanted = paciorek_stein(X, Z, (2.0, 0.6), (0.7, right_smoothness or 0.6), blend)
    np.testing.assert_allclose(kernel(X, Z), wanted, atol=1e-9)
    assert np.linalg.eigvalsh(kernel(X / 20, X / 20)).min() > -1e-10
    if not blend:
        np.testing.assert_allclose(kernel(abs(X), abs(Z)), sk.Matern(0.7, nu=4.0)(abs(X), abs(Z)), atol=1e-9)


@pytest.mark.parametrize(
    "kernel",
    [
        Matern12(SCALES) + Matern32(0.7) * Periodic(0.8, 1.3) + RationalQuadratic(0.7, 2.3),
        Matern(0.7, 0.4),
        Nonstationary(2.0, 0.7, 0.6, 2.0, 0.3),
        InfiniteNetwork(0.7, None, 1.4, 0.0, "relu", 2),
    ],
)
def test_gradients_are_right_with_repeated_rows_and_at_the_origin(kernel):
    x, weights = X[:8].copy(), RNG.normal(size=(8, 8))
    x[2] = 0
    total = jax.jit(jax.value_and_grad(lambda kernel, x: (weights * kernel.gram(x, x)).sum(), (0, 1)))
    leaves, structure = jax.tree.flatten(kernel)
    in_kernel, in_x = total(kernel, x)[1]
    assert np.isfinite(in_x).all()
    for index, slope in enumerate(jax.tree.leaves(in_kernel)):
        up, down = ([*leaves[:index], leaves[index] * c, *leaves[index + 1 :]] for c in (1 + 1e-5, 1 - 1e-5))
        change = float(total(structure.unflatten(up), x)[0] - total(structure.unflatten(down), x)[0])
        assert np.sum(np.asarray(slope) * leaves[index]) == pytest.approx(change / 2e-5, rel=1e-5, abs=1e-7)


def test_relu_layers_keep_the_length_of_equal_points_under_any_rounding():
    def total(lengthscale):
        gram = InfiniteNetwork(lengthscale, None, 2**0.5, 0.0, "relu", 2).gram(X, X)
        return gram.trace()

    compiled = jax.jit(jax.value_and_grad(total))
    for lengthscale in np.linspace(0.3, 3, 50):
        wanted = (X**2).sum() / lengthscale**2
        np.testing.assert_allclose(compiled(lengthscale), [wanted, -2 * wanted / lengthscale], rtol=1e-9)


def test_the_gradient_of_a_matern_gram_holds_few_matrices():
    gradient = jax.jit(jax.grad(lambda kernel, x: (kernel.gram(x, x) ** 2).sum()))
    compiled = gradient.lower(Matern(np.ones(8), 0.8), np.zeros((1000, 8))).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 30 * 8 * 1000**2


@pytest.mark.parametrize(
    "kernel",
    [
        2 * RBF(SCALES) + Matern52(0.3),
        Matern(SCALES, 2.2),
        RationalQuadratic(SCALES, 3.0),
        InfiniteNetwork(0.7, None, 2.0),
    ],
)
def test_spectra_transform_back_to_the_kernel(kernel):
    lags = np.zeros((24, 3))
    lags[:, 2] = np.linspace(0, 2, 24)
    omega = np.linspace(0, 400, 20001)
    density = np.asarray(jax.jit(lambda kernel: kernel.spectral_density(omega, axis=2))(kernel))
    transform = 2 * integrate.trapezoid(density * np.cos(np.outer(lags[:, 2], omega)), omega)
    np.testing.assert_allclose(transform, kernel(lags, lags)[0], atol=1e-6)

    frequencies, weights = kernel.spectrum(np.random.default_rng(0), 2**14, 3)
    standard_error = np.sqrt((weights**2).sum())
    np.testing.assert_allclose(
        np.cos((X[0] - Z) @ frequencies.T) @ weights, kernel(X, Z)[0], atol=4 * standard_error
    )


def test_kernels_without_a_density_say_so():
    assert (RBF(1.0) + Linear()).spectral_density(np.ones(2)) is None
    assert InfiniteNetwork(1.0, depth=2).spectrum(RNG, 8, 1) is None
