"""fl's models as scikit-learn estimators. Nothing is tracked, and nothing is written to a store."""

import contextlib
import copyreg
import numbers
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from fl import draws, inference
from fl.arrays import as_errors
from fl.checks import with_checks
from fl.config import Config
from fl.config.adapters.method import idle_flags
from fl.config.arguments import in_arguments
from fl.config.files import build_config, settings_of
from fl.config.likelihood import OF_CLASSES
from fl.config.references import ARRAYS, is_reference
from fl.config.saving import WithCode, from_plain, has_code, to_plain
from fl.config.user_code import explained
from fl.config.wording import in_flags
from fl.data.dataset import MAX_PROBES, Dataset, Units
from fl.data.table.classes import classified
from fl.errors import InputError, without_resuming
from fl.experiment import prepare, with_default_kind
from fl.inference.programs import make_room
from fl.models.flax_function import FlaxModule

__all__ = ["Classifier", "Regressor"]

RandomState = int | np.random.RandomState | None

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
        "likelihood",
    ),
    "inference": ("method", "chains", "warmup", "draws"),
}
FITTED = ("config_", "dataset_", "posterior_")
BLOCK = 1024
"""Rows per prediction. A large prediction is thinned, and a row's result must not depend on the others."""


class _Estimator(BaseEstimator):
    """What the regressor and the classifier share: the flags as parameters, the fit, and saving it."""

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
        likelihood: str | None = None,
        method: str | None = None,
        chains: int | None = None,
        warmup: int | None = None,
        draws: int | None = None,
        features: FlaxModule | None = None,
        standardize: bool = True,
        options: Mapping[str, Any] | None = None,
        random_state: RandomState = 0,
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
        self.likelihood = likelihood
        self.method = method
        self.chains = chains
        self.warmup = warmup
        self.draws = draws
        self.features = features
        self.standardize = standardize
        self.options = options
        self.random_state = random_state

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
        self.likelihood = None  # The first release's state has none.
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
        with self._explained():
            return build_config(self._settings())

    def _settings(self) -> dict[str, Any]:
        named = {
            f"{section}.{name}": getattr(self, name) for section, names in SECTIONS.items() for name in names
        }
        given = settings_of({name: value for name, value in named.items() if value is not None})
        others = settings_of(self.options or {})
        for name in others:
            if name in given or not name.startswith(("model.", "inference.", "seeds.")):
                raise InputError(f"{name} is set by the estimator's own arguments; take it out of `options`")
        # Naming a file selects the defaults for real data. It is never opened.
        data = {"data.file": ARRAYS, "data.standardize": self.standardize}
        return with_default_kind(given | others | data | {"seed": _seed(self.random_state)}, self.features)

    def _dataset(
        self, x: Float[np.ndarray, "rows dim"], y: Float[np.ndarray, "rows tasks"], y_units: Units
    ) -> Dataset:
        x_units = self._units(x)
        x, y = x_units.to_model(x), y_units.to_model(y)
        inputs = getattr(self, "feature_names_in_", [f"x{i}" for i in range(x.shape[1])])
        targets = tuple(f"y{i}" for i in range(y.shape[1]))
        return Dataset(x, y, x[:0], y[:0], x[:MAX_PROBES], x_units, y_units, tuple(inputs), targets)

    def _units(self, values: Float[np.ndarray, "rows columns"]) -> Units:
        return Units.standard(values) if self.standardize else Units.identity(values.shape[1])

    def _fit_to(self, config: Config, dataset: Dataset) -> Self:
        with self._explained():
            experiment = prepare(config, dataset, self.features)
            make_room(experiment.method.problem)
            self.posterior_ = with_checks(inference.fit(experiment.method))
        self.config_, self.dataset_ = experiment.config, experiment.dataset
        self.metrics_ = dict(self.posterior_.metrics)
        for warning in (*map(in_flags, self.posterior_.warnings), *idle_flags(experiment.method)):
            kind = UserWarning if self.posterior_.converged else ConvergenceWarning
            warnings.warn(self._reworded(warning), kind, stacklevel=3)
        return self

    def _predictions(self, X: ArrayLike) -> Iterator[Any]:
        x = self._inputs(X)
        return (self.posterior_.predict(x[start : start + BLOCK]) for start in range(0, len(x), BLOCK))


class Regressor(MultiOutputMixin, RegressorMixin, _Estimator):
    """Bayesian regression with a learned kernel.

    Each parameter is the `--model.*` or `--inference.*` flag of that name, and None is its default on a
    table. `options` sets any other by dotted name, as in `{"model.output_bias": True}`. `features` is
    a Flax module to use as the feature map. Giving any option of the model but its kind or likelihood turns
    off the BNN's defaults for a table, unless `options` has `{"model.table_defaults": True}`.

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

    def fit(self, X: ArrayLike, y: ArrayLike, errors: ArrayLike | None = None) -> Self:
        """`errors` are the known sds of the rows' errors, or of each target's, in the targets' units."""
        config = self._config()
        x, targets = validate_data(self, X, y, dtype=np.float64, multi_output=True, y_numeric=True)
        if not isinstance(targets, np.ndarray):
            raise InputError("y is sparse; pass y.toarray()")
        if config.model.likelihood in OF_CLASSES:
            raise InputError(
                f"the likelihood {config.model.likelihood} is for classes; use fl.sklearn.Classifier"
            )
        self._target_shape, targets = targets.shape[1:], targets.astype(float).reshape(len(x), -1)
        # A likelihood of the user's own takes its targets as they are.
        units = (
            Units.identity(targets.shape[1])
            if is_reference(config.model.likelihood)
            else self._units(targets)
        )
        sds = None if errors is None else as_errors(errors, targets) / units.scale
        return self._fit_to(config, replace(self._dataset(x, targets, units), errors_train=sds))

    def predict(
        self, X: ArrayLike, return_std: bool = False, return_cov: bool = False
    ) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """The predictive mean and, if asked for, the sd or covariance of new observations, noise included.

        As in scikit-learn's GP, the covariance of several targets has the shape (rows, rows, targets).
        """
        if return_std and return_cov:
            raise InputError("ask for return_std or return_cov, but not both")
        blocks = [(block.mean_y, block.sd_y) for block in self._predictions(X)]
        (mean, sd), units = np.concatenate(blocks, axis=1), self.dataset_.y_units
        mean, sd = (v.reshape(len(v), *self._target_shape) for v in (units.to_user(mean), units.scale * sd))
        if not return_cov:
            return (mean, sd) if return_std else mean
        if is_reference(self.config_.model.likelihood):
            raise InputError("under your own likelihood, y has no covariance in closed form; use sample_y")
        covariance = np.moveaxis(self.posterior_.covariance(self._inputs(X)), 0, 2) * units.scale**2
        covariance = covariance.reshape(len(sd), *sd.shape)
        covariance[np.diag_indices(len(sd))] = sd**2
        return mean, covariance

    def sample_y(
        self, X: ArrayLike, n_samples: int = 1, random_state: RandomState = 0, noisy: bool = True
    ) -> np.ndarray:
        """Joint draws of new observations, (rows, n_samples) or (rows, targets, n_samples).

        Unless `noisy`, each is one whole function f.
        """
        draws = self.posterior_.draw_functions(self._inputs(X), n_samples, _seed(random_state), noisy)
        draws = np.moveaxis(self.dataset_.y_units.to_user(draws), 0, 2)
        return draws.reshape(len(draws), *self._target_shape, n_samples)


class Classifier(ClassifierMixin, _Estimator):
    """Bayesian classification with a learned kernel: by the logit for two classes, and else by the softmax.

    Its parameters and fitted attributes are those of `Regressor`. There is no `noise`.

    Examples
    --------
    >>> from fl.sklearn import Classifier
    >>> x, y = np.arange(8.0)[:, None], ["low"] * 4 + ["high"] * 4
    >>> Classifier("gp", learn=(), method="laplace").fit(x, y).predict([[1.0], [6.5]]).tolist()
    ['low', 'high']
    """

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        config = self._config()
        x, labels = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(labels)
        classes, places = np.unique(labels, return_inverse=True)
        if len(classes) < 2:
            raise InputError("y holds only one class, so there is nothing to tell apart")
        if (form := config.model.likelihood) not in (None, *OF_CLASSES):
            raise InputError(f"the likelihood {form} is not one of classes; use fl.sklearn.Regressor")
        blank = self._dataset(x, np.zeros((len(x), 1)), Units.identity(1))
        with self._explained():
            dataset = classified(blank, "y", [*map(str, classes)], places, places[:0], form)  # type: ignore[arg-type]
        self._fit_to(config, dataset).classes_ = classes
        return self

    def predict_proba(self, X: ArrayLike) -> Float[np.ndarray, "rows classes"]:
        """The posterior probability of each of `classes_`."""
        return np.concatenate([block.probabilities for block in self._predictions(X)])

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The likeliest class of each row."""
        places = self.predict_proba(X).argmax(1)
        return self.classes_[places]


def _seed(random_state: RandomState) -> int:
    if isinstance(random_state, numbers.Integral):
        return int(random_state)
    return int(check_random_state(random_state).randint(2**31 - 1))
