"""What a run keeps of a user's module, to know it again. Code is never stored."""

from dataclasses import dataclass

import jax
import numpy as np

from fl.errors import InputError
from fl.models import Model
from fl.models.module import ModuleModel, features_at

RESPONSES = 8
TOLERANCE = 1e-5
"""Above the rounding of a module that computes in float32."""


@dataclass(frozen=True)
class Signature:
    """Plain JSON."""

    name: str
    shapes: dict[str, list[int]]
    responses: list[float]
    """Random sums of the features at the probes, at one fixed θ, so that a change of code shows too."""

    @classmethod
    def of(cls, model: Model, probes: np.ndarray) -> "Signature":
        assert isinstance(model, ModuleModel)
        # Only this generator's numbers are the same in every version of NumPy and JAX.
        rng = np.random.RandomState(0)
        theta = {
            name: rng.standard_normal(value.shape) * name.startswith("module/")
            for name, value in model.theta().items()
        }
        features = np.nan_to_num(features_at(model.at(jax.device_put(theta)), probes), posinf=0, neginf=0)
        rows, columns = (rng.standard_normal((RESPONSES, size)) for size in features.shape)
        shapes = {path: list(model.module[path].value.shape) for path in model.paths}
        return cls(model.name, shapes, ((rows @ features) * columns).sum(1).tolist())

    def require_given(self, features: object) -> None:
        if features is None:
            raise InputError(
                f"this run's features are the Flax module {self.name}, and fl stores no code; "
                "hand it back from Python, as in fl.load(run, features=module) or "
                "fl.run(resume=run, features=module)"
            )

    def require_same(self, model: Model, probes: np.ndarray) -> None:
        other = Signature.of(model, probes)
        if difference := self.difference(other):
            raise InputError(
                f"the module {other.name} is not the {self.name} that this run was fitted with: "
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
        change = np.linalg.norm(np.subtract(self.responses, other.responses))
        if change > TOLERANCE * np.linalg.norm(self.responses):
            return "it computes other features, so its code or the values that it keeps have changed"
        return ""
