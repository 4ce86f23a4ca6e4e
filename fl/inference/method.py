"""What an inference method is: a resumable computation that ends in a `Posterior`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from fl.config import InferenceConfig
from fl.inference.posterior import Posterior
from fl.models import Model, Offer

Records = dict[str, np.ndarray]
"""What steps leave behind, each (chain, step, …)."""


class Problem(NamedTuple):
    """A model and its data. Pass it to compiled functions as an argument, so that they can be reused."""

    model: Model
    x: Float[Array, "rows dim"]
    y: Float[Array, "rows tasks"]
    probes: Float[Array, "probes dim"]


class Plan(NamedTuple):
    phase: str
    """What the coming steps are, for the progress bar."""
    stop: int
    """The step at which the method wants its next `review`."""
    total: int
    """The step at which it expects to end."""


@dataclass
class Progress:
    """Everything a checkpoint holds."""

    state: Any
    """A pytree of arrays, with the structure that `Method.init` gives it. Shapes may change."""
    step: int = 0
    marks: dict[str, int | float] = field(default_factory=dict)
    """Decisions taken in `review`."""
    chunks: list[Records] = field(default_factory=list)

    @property
    def records(self) -> Records:
        if len(self.chunks) > 1:
            self.chunks = [
                {name: np.hstack([chunk[name] for chunk in self.chunks]) for name in self.chunks[0]}
            ]
        return self.chunks[0] if self.chunks else {}


class Method(ABC):
    """The method named `a-b` is the class `METHOD` in `fl/inference/a_b.py`.

    Results must not depend on how the steps are cut into calls of `advance`. So derive keys from the step's
    number, and take decisions only in `review`.
    """

    needs: ClassVar[frozenset[Offer]] = frozenset()
    defaults: ClassVar[dict[str, Any]] = {}
    """The method's values for options that the user left unset."""
    regularises: ClassVar[bool] = False
    """Whether it adds noise of its own to a singular covariance."""
    copies_option: ClassVar[str] = "chains"
    """The option that counts the computations which run side by side."""

    def __init__(self, problem: Problem, config: InferenceConfig, key: PRNGKeyArray) -> None:
        self.problem, self.key = problem, key
        self.config = self.resolve(config)

    @classmethod
    def refusal(cls, model: Model) -> str | None:
        """Why the method cannot fit this model, as "it needs …"; None if it can."""
        missing = [offer.value for offer in Offer if offer in cls.needs - model.offers()]
        return "it needs " + " and ".join(missing) if missing else None

    def resolve(self, config: InferenceConfig) -> InferenceConfig:
        """The config with this method's defaults filled in. Resolving it again changes nothing."""
        return replace(config, **{k: v for k, v in self.defaults.items() if getattr(config, k) is None})

    def option(self, name: str) -> Any:
        """An option that `resolve` has filled in."""
        value = getattr(self.config, name)
        assert value is not None, name
        return value

    def rows_at_once(self) -> int:
        """The rows that a gradient holds in memory."""
        return len(self.problem.x)

    def kept_floats(self) -> int:
        """About how many numbers the records will hold."""
        return 0

    @abstractmethod
    def init(self) -> Progress: ...

    @abstractmethod
    def plan(self, progress: Progress) -> Plan:
        """The run is over when `progress.step` has reached the plan's `total`."""

    @abstractmethod
    def advance(self, progress: Progress, count: int) -> tuple[Any, Records]:
        """The state after `count` more steps, and their records. `progress` is left as it was.

        Records of shape (chain, step) are logged as curves while the run goes on.
        """

    def review(self, progress: Progress) -> Progress:
        """Called once at each plan's `stop`. It may change the state, the marks and so the plan."""
        return progress

    @abstractmethod
    def finish(self, progress: Progress) -> Posterior: ...
