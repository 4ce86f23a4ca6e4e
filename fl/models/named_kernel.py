"""The kernel that `--model.kernel` names or spells out, with a `Hyper` for each of its numbers."""

from functools import partial
from typing import Any

import numpy as np
from flax import nnx

from fl.config import ModelConfig
from fl.config.expression import Factor, Slot, check_setting, factors, parse, slots, terms
from fl.errors import InputError
from fl.kernels import InfiniteNetwork, Kernel, from_expression
from fl.models.latent import Hyper

LAYER_OPTIONS = ("weight_scale", "bias_scale", "activation", "depth")


def _hyper(config: ModelConfig, slot: Slot, dim: int, label: str, learnable: bool) -> Hyper:
    centre = np.asarray(slot.filled(config))
    if not (learnable and slot.name in (config.learn or ())):
        return Hyper(label, centre)
    per_input = slot.name == "growth" or (config.ard and slot.name == "lengthscale")
    shape = (dim,) if per_input and dim > 1 else ()
    prior = getattr(config, f"{slot.name}_prior")
    return Hyper(label, centre, prior, centre.shape or shape)


class NamedKernel(nnx.Module):
    """Call it for the `Kernel` at the present θ. `prefix` starts each hyperparameter's label."""

    def __init__(self, config: ModelConfig, dim: int, prefix: str = "") -> None:
        expression = parse(config.kernel)
        try:
            check_setting(expression, dim, config.activation)
        except ValueError as error:
            raise InputError(f"--model.kernel: {error}") from None
        # The terms of a bracketed sum have variances of their own, so one in front would be redundant.
        outer = [t.variance for t in terms(expression) if not all(isinstance(f, Factor) for f in t.factors)]
        self.text = config.kernel
        self.layers = nnx.static(tuple((name, getattr(config, name)) for name in LAYER_OPTIONS))
        self.hypers = nnx.Dict(
            {
                slot.label: _hyper(config, slot, dim, prefix + slot.label, slot not in outer)
                for slot in slots(expression)
                if slot.name != "blend"
            }
        )

    def __call__(self) -> Kernel:
        def value(slot: Slot) -> Any:
            return slot.value if slot.name == "blend" else self.hypers[slot.label]()

        network = partial(InfiniteNetwork, **dict(self.layers))
        return from_expression(parse(self.text), value, {"network": network})

    def working_grams(self) -> int:
        """About how many matrices of a Gram's size the kernel's gradient holds at once."""
        if not any(hyper.learned for hyper in self.hypers.values()):
            return 2
        costs = {"matern": 14, "nonstationary": 72, "network": 7 * dict(self.layers)["depth"]}
        return sum(costs.get(factor.kernel, 2) for factor in factors(parse(self.text)))
