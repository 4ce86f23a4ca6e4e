"""What a run keeps of a user's model or module, to know it again. Code is never stored."""

from collections.abc import Mapping
from dataclasses import dataclass

import jax
import numpy as np

from fl.config import ModelConfig
from fl.config.references import is_reference
from fl.errors import InputError
from fl.models import Model
from fl.models.module import ModuleModel, features_at

RESPONSES = 8
TOLERANCE = 1e-5
"""Above the rounding of a module that computes in float32."""


@jax.jit
def _gram_and_prior(model: Model, probes: jax.Array) -> tuple[jax.Array, jax.Array]:
    return model.gram(probes, probes), model.log_prior()


def is_own(model: ModelConfig) -> bool:
    """Whether the user's code takes part in the model."""
    return model.kind == "module" or is_reference(model.kind) or model.has_own_kernel


@dataclass(frozen=True)
class Signature:
    """Plain JSON."""

    name: str
    shapes: dict[str, list[int]]
    responses: list[float]
    """Random sums of the features or the Gram at the probes, at one fixed θ. They show a change of code."""

    @classmethod
    def of(cls, model: Model, probes: np.ndarray) -> "Signature":
        # Only this generator's numbers are the same in every version of NumPy and JAX.
        rng = np.random.RandomState(0)
        return (
            cls._of_module(model, probes, rng)
            if isinstance(model, ModuleModel)
            else cls._of_any(model, probes, rng)
        )

    @classmethod
    def _of_any(cls, model: Model, probes: np.ndarray, rng: np.random.RandomState) -> "Signature":
        theta = {
            name: np.zeros_like(value) if name in model.choices() else rng.uniform(0.1, 0.9, value.shape)
            for name, value in model.theta().items()
        }
        found = _gram_and_prior(model.at(jax.device_put(theta)), probes)
        gram, log_prior = (np.nan_to_num(each, posinf=0, neginf=0) for each in found)
        rows, columns = (rng.standard_normal((RESPONSES, size)) for size in gram.shape)
        sums = ((rows @ gram) * columns).sum(1)
        # On this scale, a change shows in the Gram and in the prior alike, however large the other is.
        responses = np.append(
            sums / (np.abs(sums).max() or 1), np.arcsinh([log_prior, 1e100 * gram.trace()]) / [1, 100]
        )
        shapes = {name: list(value.shape) for name, value in theta.items()}
        return cls(type(model).__name__, shapes, responses.tolist())

    @classmethod
    def _of_module(cls, model: ModuleModel, probes: np.ndarray, rng: np.random.RandomState) -> "Signature":
        theta = {
            name: rng.standard_normal(value.shape) * name.startswith("module/")
            for name, value in model.theta().items()
        }
        features = np.nan_to_num(features_at(model.at(jax.device_put(theta)), probes), posinf=0, neginf=0)
        rows, columns = (rng.standard_normal((RESPONSES, size)) for size in features.shape)
        shapes = {path: list(model.module[path].value.shape) for path in model.paths}
        return cls(model.name, shapes, ((rows @ features) * columns).sum(1).tolist())

    def require_given(self, model: ModelConfig, objects: Mapping[str, object]) -> None:
        if model.kind == "module" and model.module is None and "model.module" not in objects:
            raise InputError(
                f"this run's features are the Flax module {self.name}, and fl stores no code; "
                "hand it back from Python, as in fl.load(run, features=module) or "
                "fl.run(resume=run, features=module)"
            )

    def require_same(self, model: Model, probes: np.ndarray, resuming: bool = False) -> None:
        """A loaded posterior brings its own prior, so only a resume needs today's."""
        other = Signature.of(model, probes)
        kind = "module" if isinstance(model, ModuleModel) else "model"
        if difference := self.difference(other):
            earlier = model.with_fan_in_from_shapes() if isinstance(model, ModuleModel) else None
            if earlier is not None and not self.difference(Signature.of(earlier, probes)):
                if not resuming:
                    return
                raise InputError(
                    f"this run began when fl miscounted the fan-in of a layer of {self.name}, so it has "
                    "another prior; it still loads and predicts, but start a new run to fit further"
                )
            raise InputError(
                f"the {kind} {other.name} is not the {self.name} that this run was fitted with: "
                f"{difference}; hand back that one, or start a new run"
            )

    def difference(self, other: "Signature") -> str:
        for path in self.shapes | other.shapes:
            if path not in other.shapes:
                return f"it lacks the parameter {path}"
            if path not in self.shapes:
                return f"it has a new parameter {path}"
            if (old := tuple(self.shapes[path])) != (new := tuple(other.shapes[path])):
                return f"its parameter {path} has the shape {new}, not {old}"
        if len(self.responses) != len(other.responses):
            return "it is another kind of model"
        change = np.linalg.norm(np.subtract(self.responses, other.responses))
        if change > TOLERANCE * np.linalg.norm(self.responses):
            return "it computes other features or another prior, so its code or its fixed values have changed"
        return ""
