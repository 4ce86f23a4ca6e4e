"""The GP with covariance σ²(−Δ + τ²)^−t and an unknown mean, on a lattice of the torus, by FFT.

Its Gram matrix has a condition number near n^2t, so that a Cholesky factor is wrong from about t = 3.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, ScalarLike

from fl.circulant import Circulant
from fl.errors import InputError, NumericalError
from fl.gaussian import Covariance, Targets
from fl.kernels.base import Kernel
from fl.kernels.torus import Torus
from fl.models.base import Inputs, Model, Points
from fl.models.kernel_spec import KernelSpec
from fl.models.latent import Floored, Hyper, hyper, prior_if_learned
from fl.theory import lattice
from fl.theory.aliasing import Spectrum
from fl.theory.interpolation import interpolate
from fl.theory.torus import explained

DRAW_SIDE = {1: 1024, 2: 64}
"""A draw of f is exact on a lattice at least this fine. Between its sites, the residuals are independent."""
ROUNDING_MARGIN = 30
"""The finest modes of noiseless data must stand this many times above the rounding of y."""
LEAST_LOG = -650
"""Of a mode's variance, well clear of underflow."""


class TorusModel(Model):
    has_learning_curve = True
    needs_every_row = True

    def __init__(self, spec: KernelSpec, tau: float, dim: int) -> None:
        lattice.require_smoothness(spec.smoothness, dim, "`model.smoothness`")
        super().__init__(spec)
        self.smoothness = Floored(
            "smoothness", spec.smoothness, dim / 2, prior_if_learned(spec, "smoothness")
        )
        self.tau = Hyper("tau", tau, prior_if_learned(spec, "tau"))
        self.variance = hyper(spec, "variance")

    def kernel(self) -> Kernel:
        return Torus(self.smoothness(), self.tau(), self.variance())

    def gram(self, x: Inputs, z: Points) -> Float[Array, "rows points"]:
        return self.kernel().gram(x, z)

    def variances(self, x: Inputs) -> Float[Array, " rows"]:
        return self.kernel().variances(x)

    def covariance(self, x: Inputs, extra_variance: ScalarLike = 0.0) -> Covariance:
        return self._circulant(x, extra_variance) if len(x) else super().covariance(x, extra_variance)

    def predict(
        self, x: Inputs, y: Targets, at: Points
    ) -> tuple[Float[Array, "points tasks"], Float[Array, " points"]]:
        if not len(x):
            return jnp.zeros((len(at), y.shape[1])), self.variances(at)
        noise = self.noise() ** 2 / (len(x) * self.variance())
        mean, left = interpolate(self.smoothness(), self.tau(), self._circulant(x).modes(y), at, noise)
        return mean + y.mean(0, keepdims=True), self.variance() * left

    def draw_f(self, key: PRNGKeyArray, x: Inputs, y: Targets, at: Points) -> Float[Array, "points tasks"]:
        """Matheron's rule on a finer lattice, and then the interpolant of that draw, with its residual."""
        if not len(x):
            return super().draw_f(key, x, y, at)
        (rows, dim), tasks, keys = x.shape, y.shape[1], jax.random.split(key, 3)
        seen = self._circulant(x).modes(y)
        side, noise = seen.shape[-1], self.noise() ** 2 / rows
        variances = self._aliased(max(side, DRAW_SIDE[dim]), dim)

        def white(key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
            return jnp.fft.fftn(jax.random.normal(key, shape), axes=lattice.axes(dim), norm="ortho")

        modes = jnp.sqrt(variances)[None] * white(keys[0], (tasks, *variances.shape))
        simulated = lattice.folded(modes, dim, side) + jnp.sqrt(noise) * white(keys[1], seen.shape)
        modes += explained(seen - simulated, variances, zero_mean=False, noise=noise)
        mean, left = interpolate(self.smoothness(), self.tau(), modes, at)
        residual = jnp.sqrt(self.variance() * left)[:, None] * jax.random.normal(keys[2], mean.shape)
        return mean + y.mean(0, keepdims=True) + residual

    def working_floats(self, rows: int) -> int:
        return 40 * rows

    def check_rows(self, x: Float[np.ndarray, "rows dim"], y: Float[np.ndarray, "rows tasks"]) -> None:
        if not len(x):
            return
        rows, dim = x.shape
        if not lattice.is_lattice(x):
            side = lattice.side_of(rows, dim)
            why = f"these rows are not the points j/{side}" if side else lattice.nearest_sizes(rows, dim)
            raise InputError(
                f"`model.kernel='torus'` needs training inputs that form a lattice on [0, 1)^{dim}, "
                f"but {why}; use `data=TorusTeacher()`, or such a file with `data.standardize=False` "
                "and `data.test_file`"
            )
        side, values = lattice.require_side(rows, dim), jax.device_get(_values(self))
        if -2 * values["smoothness"] * np.log(np.hypot(2 * np.pi * side, values["tau"])) < LEAST_LOG:
            raise NumericalError("the torus's spectrum underflows on this lattice; lower `model.smoothness`")
        finest = np.abs(
            np.fft.fftn(y[lattice.order_of(x)].T.reshape(-1, *(side,) * dim), axes=lattice.axes(dim))
        )
        finest = finest[(slice(None), *(slice(3 * side // 8, 5 * side // 8 + 1),) * dim)]
        sd = np.sqrt(np.mean(finest**2) / rows + values["noise"] ** 2)
        if side >= 8 and sd < ROUNDING_MARGIN * np.finfo(float).eps * np.sqrt(np.mean(y**2)):
            raise NumericalError(
                f"on {rows:,} points these noiseless data are smoother than float64 can tell, so a fit would "
                "follow their rounding; lower `data.n_train` or `data.smoothness`, or set `model.noise`"
            )

    def _aliased(self, side: int, dim: int) -> Array:
        return self.variance() * Spectrum(self.smoothness(), self.tau(), dim).aliased(side)

    def _circulant(self, x: Inputs, extra_variance: ScalarLike = 0.0) -> Circulant:
        rows, dim = x.shape
        noise = (self.noise() ** 2 + extra_variance) / rows
        return Circulant(self._aliased(lattice.require_side(rows, dim), dim) + noise, lattice.order_of(x))


@jax.jit
def _values(model: Model) -> dict[str, Array]:
    return model.hyperparameters()
