"""The kernel that `--model.kernel` names or spells out, with a `Hyper` for each of its numbers."""

from functools import partial
from typing import Any

import numpy as np
from flax import nnx

from fl.config import ModelConfig, Prior
from fl.config.expression import Factor, Slot, check_setting, parse, slots, terms
from fl.errors import InputError
from fl.kernels import InfiniteNetwork, Kernel, from_expression
from fl.models.latent import Hyper


def _hyper(config: ModelConfig, slot: Slot, dim: int, label: str, learnable: bool) -> Hyper:
    centre = np.asarray(slot.filled(config))
    if not (learnable and slot.name in (config.learn or ())):
        return Hyper(label, centre)
    shape = (dim,) if config.ard and slot.name == "lengthscale" else ()
    prior = getattr(config, f"{slot.name}_prior", Prior())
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
        self.layers = nnx.static((config.weight_scale, config.bias_scale, config.activation, config.depth))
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

        layers = dict(zip(("weight_scale", "bias_scale", "activation", "depth"), self.layers, strict=True))
        return from_expression(parse(self.text), value, {"network": partial(InfiniteNetwork, **layers)})
