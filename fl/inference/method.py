"""What an inference method is: a resumable computation that ends in a `Posterior`."""

import importlib
import inspect
from abc import ABCMeta, abstractmethod
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, TypeVar

import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from fl.errors import InputError
from fl.inference.posterior import Posterior
from fl.models import Model, Offer
from fl.options import Options

M = TypeVar("M", bound="Method")
Records = dict[str, np.ndarray]
"""What steps leave behind, each (chain, step, …)."""


class Problem(NamedTuple):
    """A model and its data. Pass it to compiled functions as an argument, so that they can be reused.

    Parameters
    ----------
    model
        The built `Model`.
    x, y
        The training rows, of shapes (rows, dim) and (rows, tasks).
    probes
        The inputs at which convergence is judged.

    Examples
    --------
    >>> from fl.fitting import problem_of
    >>> model, x, y, _ = problem_of(fl.models.GP(), [0.0, 1.0], [1.0, 2.0])
    >>> x.shape, y.shape
    ((2, 1), (2, 1))
    """

    model: Model
    x: Float[Array, "rows dim"]
    y: Float[Array, "rows tasks"]
    probes: Float[Array, "probes dim"]


class Plan(NamedTuple):
    """What a method will do next.

    Examples
    --------
    >>> fl.inference.Plan("drawing", stop=100, total=100).total
    100
    """

    phase: str
    """What the coming steps are, for the progress bar."""
    stop: int
    """The step at which the method wants its next `review`."""
    total: int
    """The step at which it expects to end."""


@dataclass
class Progress:
    """How far a method has got, which is everything that a checkpoint holds.

    Examples
    --------
    >>> progress = fl.inference.Progress(state=np.zeros(4))
    >>> progress.step, progress.records
    (0, {})
    """

    state: Any
    """A pytree of arrays, with the structure that `Method.init` gives it. Shapes may change."""
    step: int = 0
    marks: dict[str, int | float] = field(default_factory=dict)
    """Decisions taken in `review`."""
    chunks: list[Records] = field(default_factory=list)

    @property
    def records(self) -> Records:
        """Those of all the steps so far, each (chain, step, …)."""
        if len(self.chunks) > 1:
            self.chunks = [
                {name: np.hstack([chunk[name] for chunk in self.chunks]) for name in self.chunks[0]}
            ]
        return self.chunks[0] if self.chunks else {}


class _MethodType(ABCMeta):
    """Hands the spellings `Method(problem, config, key)` and `Method.defaults` to `fl.compat`."""

    def __call__(cls, problem: Any = None, config: Any = None, key: Any = None, **options: Any) -> Any:
        if problem is None:
            return super().__call__(**options)
        if config is None:
            raise InputError(f"{cls.__name__} takes its options as keywords, as in HMC(draws=500)")
        return importlib.import_module("fl.compat.methods").construct(cls, problem, config, key)

    def __getattr__(cls, name: str) -> Any:
        if name == "__signature__" and not inspect.isabstract(cls):
            return inspect.signature(partial(vars(cls)["__init__"], None))
        if name == "defaults":
            return importlib.import_module("fl.compat.methods").defaults_of(cls)
        raise AttributeError(f"type object {cls.__name__!r} has no attribute {name!r}")


class Method(Options, metaclass=_MethodType):
    """A resumable computation that turns a model and data into a `Posterior`.

    For a method of your own, list its options as annotated attributes, and define `init`, `plan`, `advance`
    and `finish`. They find the model and the data in `self.problem`, and their randomness in `self.key`.

    Results must not depend on how the steps are cut into calls of `advance`. So derive keys from the step's
    number, and take decisions only in `review`.

    Examples
    --------
    >>> method = fl.inference.HMC(draws=500)
    >>> method.replace(chains=2)
    HMC(chains=2, draws=500)
    """

    role: ClassVar[str] = "method"
    name: ClassVar[str] = "method"
    """What messages call it; the class's name unless given."""
    needs: ClassVar[frozenset[Offer]] = frozenset()
    """What it needs of a model."""
    likelihoods: ClassVar[Literal["one noise", "known errors", "gaussian", "any"]] = "one noise"
    """What it can fit: one Gaussian noise on complete targets; that with known errors too; any Gaussian
    noise, with missing targets; or any likelihood."""
    regularises: ClassVar[bool] = False
    """Whether it adds noise of its own to a singular covariance."""
    uses_gradients: ClassVar[bool] = False
    """Whether it differentiates the model, which is then checked to have a gradient."""
    copies_option: ClassVar[str] = "chains"
    """The option that counts the computations which run side by side."""
    added_state: ClassVar[tuple[str, ...]] = ()
    """The parts of its state that an earlier release's checkpoint lacks, and that then start afresh."""

    if TYPE_CHECKING:  # `bind` sets these, which are not options.
        problem: Problem = field(init=False)
        key: PRNGKeyArray = field(init=False)

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", cls.__name__)
        super().__init_subclass__()

    @property
    def copies(self) -> int:
        """How many computations run side by side."""
        return getattr(self, self.copies_option, None) or 1

    @classmethod
    def refusal(cls, model: Model) -> str | None:
        """Why the method cannot fit this model, as "it needs …"; None if it can."""
        if model.has_explicit_readout() and cls.likelihoods != "any":
            return "it needs a Gaussian `model.likelihood`"
        uneven = (noise := model.likelihood) and (noise.has_gaps or noise.profile or noise.noises)
        if (noise and cls.likelihoods == "one noise") or (uneven and cls.likelihoods == "known errors"):
            return "it needs one noise for all rows and targets, with no target missing"
        missing = [offer.value for offer in Offer if offer in cls.needs - model.offers()]
        return "it needs " + " and ".join(missing) if missing else None

    def bind(self: M, problem: Problem, key: PRNGKeyArray) -> M:
        """A copy that is ready to run on this problem, with its `derived` options filled in."""
        bound = self.replace()
        bound.problem, bound.key = problem, key
        vars(bound).update(bound.derived())
        return bound

    def derived(self) -> dict[str, Any]:
        """The values of the options that depend on `self.problem`. It may refuse that problem."""
        return {}

    def rows_at_once(self) -> int:
        """The rows that a gradient holds in memory."""
        return len(self.problem.x)

    def kept_floats(self) -> int:
        """About how many numbers the records will hold."""
        return 0

    @abstractmethod
    def init(self) -> Progress:
        """The progress before the first step."""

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
    def finish(self, progress: Progress) -> Posterior:
        """The posterior, once the last step has been taken."""
