"""fl's models as a scikit-learn regressor. Nothing is tracked, and nothing is written to a store."""

import contextlib
import copyreg
import numbers
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from fl import draws, inference
from fl.checks import with_checks
from fl.config import Config
from fl.config.adapters.method import idle_flags
from fl.config.arguments import in_arguments
from fl.config.files import build_config, settings_of
from fl.config.references import ARRAYS
from fl.config.saving import WithCode, from_plain, has_code, to_plain
from fl.config.user_code import explained
from fl.config.wording import in_flags
from fl.data.dataset import MAX_PROBES, Dataset, Units
from fl.errors import InputError, without_resuming
from fl.experiment import prepare, with_default_kind
from fl.inference.programs import make_room
from fl.models.flax_function import FlaxModule

__all__ = ["Regressor"]

SECTIONS = {
    "model": (
        "kind",
        "width",
        "depth",
        "activation",
        "kernel",
        "lengthscale",
        "variance",
        "noise",
        "learn",
        "ard",
    ),
    "inference": ("method", "chains", "warmup", "draws"),
}
FITTED = ("config_", "dataset_", "posterior_")
BLOCK = 1024
"""Rows per prediction. A large prediction is thinned, and a row's result must not depend on the others."""


class Regressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """Bayesian regression with a learned kernel.

    Each parameter is the `--model.*` or `--inference.*` flag of that name, and None is its default on a
    table. `options` sets any other by dotted name, as in `{"model.output_bias": True}`. `features` is
    a Flax module to use as the feature map.

    After `fit`, `config_` has every default resolved, `posterior_` holds the draws in standardised units,
    and `metrics_` has the method's diagnostics. Several targets share one kernel.

    Examples
    --------
    >>> from fl.sklearn import Regressor
    >>> x = np.linspace(0, 6, 30)[:, None]
    >>> regressor = Regressor("gp", lengthscale=1.0, variance=1.0, noise=0.01).fit(x, np.sin(x[:, 0]))
    >>> regressor.score(x, np.sin(x[:, 0])) > 0.99
    True
    """

    def __init__(
        self,
        kind: str | None = None,
        *,
        width: int | None = None,
        depth: int | None = None,
        activation: str | None = None,
        kernel: str | None = None,
        lengthscale: float | None = None,
        variance: float | None = None,
        noise: float | None = None,
        learn: Sequence[str] | None = None,
        ard: bool | None = None,
        method: str | None = None,
        chains: int | None = None,
        warmup: int | None = None,
        draws: int | None = None,
        features: FlaxModule | None = None,
        standardize: bool = True,
        options: Mapping[str, Any] | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.kind = kind
        self.width = width
        self.depth = depth
        self.activation = activation
        self.kernel = kernel
        self.lengthscale = lengthscale
        self.variance = variance
        self.noise = noise
        self.learn = learn
        self.ard = ard
        self.method = method
        self.chains = chains
        self.warmup = warmup
        self.draws = draws
        self.features = features
        self.standardize = standardize
        self.options = options
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        with self._explained():
            config = self._config()
        x, targets = validate_data(self, X, y, dtype=np.float64, multi_output=True, y_numeric=True)
        if not isinstance(targets, np.ndarray):
            raise InputError("y is sparse; pass y.toarray()")
        dataset = self._dataset(x, targets.astype(float).reshape(len(x), -1))
        with self._explained():
            experiment = prepare(config, dataset, self.features)
            make_room(experiment.method.problem)
            self.posterior_ = with_checks(inference.fit(experiment.method))
        self.config_, self.dataset_ = experiment.config, experiment.dataset
        self.metrics_ = dict(self.posterior_.metrics)
        self._target_shape = targets.shape[1:]
        for warning in (*map(in_flags, self.posterior_.warnings), *idle_flags(experiment.method)):
            kind = UserWarning if self.posterior_.converged else ConvergenceWarning
            warnings.warn(self._reworded(warning), kind, stacklevel=2)
        return self

    def predict(self, X: ArrayLike, return_std: bool = False) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """The predictive mean and, if asked for, the sd of a new observation, noise included."""
        x, units = self._inputs(X), self.dataset_.y_units
        blocks = (self.posterior_.predict(x[start : start + BLOCK]) for start in range(0, len(x), BLOCK))
        mean, sd = np.concatenate([(block.mean, block.sd_y) for block in blocks], axis=1)
        mean, sd = (v.reshape(len(x), *self._target_shape) for v in (units.to_user(mean), units.scale * sd))
        return (mean, sd) if return_std else mean

    def gram(self, X: ArrayLike, Z: ArrayLike | None = None) -> Float[np.ndarray, "rows points"]:
        """The posterior mean of K(X, Z), in units of the standardised target."""
        x = self._inputs(X)
        return self.posterior_.gram(x, None if Z is None else self._inputs(Z))

    def to_arviz(self, weights: bool = False) -> Any:
        """The draws; see `fl.draws.to_arviz`. The probes are the first training rows."""
        check_is_fitted(self, "posterior_")
        return draws.to_arviz(self.posterior_, self.dataset_, weights)

    def __getstate__(self) -> dict[str, Any]:
        """A fit of one of fl's own models is saved as arrays and text, which skops can store."""
        state = dict(super().__getstate__())
        if "posterior_" in state and not has_code(self.config_):
            state["_fit"] = to_plain(*(state.pop(name) for name in FITTED))
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        fitted = dict(zip(FITTED, from_plain(state["_fit"]), strict=True)) if "_fit" in state else {}
        super().__setstate__({name: value for name, value in state.items() if name != "_fit"} | fitted)

    def __reduce_ex__(self, protocol: Any) -> Any:
        state = self.__getstate__()
        plain = self.features is None and "posterior_" not in state
        create = copyreg.__newobj__  # type: ignore[attr-defined]
        return create, (type(self),), state if plain else WithCode(state)

    def _reworded(self, message: str) -> str:
        return without_resuming(in_arguments(message, self.get_params(deep=False)))

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            with explained():
                yield
        except InputError as error:
            error.args = (self._reworded(str(error)),)
            raise

    def _inputs(self, X: ArrayLike) -> Float[np.ndarray, "rows dim"]:
        check_is_fitted(self, "posterior_")
        return self.dataset_.x_units.to_model(validate_data(self, X, dtype=np.float64, reset=False))

    def _config(self) -> Config:
        named = {
            f"{section}.{name}": getattr(self, name) for section, names in SECTIONS.items() for name in names
        }
        given = settings_of({name: value for name, value in named.items() if value is not None})
        others = settings_of(self.options or {})
        for name in others:
            if name in given or not name.startswith(("model.", "inference.", "seeds.")):
                raise InputError(f"{name} is set by the regressor's own arguments; take it out of `options`")
        seed = self.random_state
        if not isinstance(seed, numbers.Integral):
            seed = check_random_state(seed).randint(2**31 - 1)
        # Naming a file selects the defaults for real data. It is never opened.
        data = {"data.file": ARRAYS, "data.standardize": self.standardize}
        return build_config(with_default_kind(given | others | data | {"seed": int(seed)}, self.features))

    def _dataset(self, x: Float[np.ndarray, "rows dim"], y: Float[np.ndarray, "rows tasks"]) -> Dataset:
        x_units, y_units = (
            Units.standard(v) if self.standardize else Units.identity(v.shape[1]) for v in (x, y)
        )
        x, y = x_units.to_model(x), y_units.to_model(y)
        inputs = getattr(self, "feature_names_in_", [f"x{i}" for i in range(x.shape[1])])
        targets = tuple(f"y{i}" for i in range(y.shape[1]))
        return Dataset(x, y, x[:0], y[:0], x[:MAX_PROBES], x_units, y_units, tuple(inputs), targets)
