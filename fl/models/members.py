"""What the average, the mixture and mkl share: a list of members, and weights on them.

An entry of the list is a kernel at one multiple of the model's lengthscale. With E entries, member j is copy
j // E of entry j % E, so asking for more copies keeps the earlier members.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from fl.config import ModelConfig
from fl.errors import InputError
from fl.kernels import Kernel
from fl.models.base import Model
from fl.models.latent import Frozen, Hyper, hyper
from fl.models.named_kernel import NamedKernel

MOST_KERNELS = 16
MOST_RATIOS = 1000


class Entry(NamedTuple):
    kernel: str
    ratio: float | None
    """None for a kernel that has no lengthscale, which is listed once."""


def option(config: ModelConfig, name: str) -> Any:
    """An option that `resolve_model` has filled in."""
    value = getattr(config, name)
    assert value is not None, name
    return value


def unit_config(config: ModelConfig, kernel: str) -> ModelConfig:
    """The config of a member, whose lengthscale and variance are 1 because the whole model holds its own."""
    learn = tuple(name for name in config.learn or () if name not in ("lengthscale", "variance"))
    return replace(config, kernel=kernel, kernels=None, lengthscale=1.0, variance=1.0, learn=learn, ard=False)


def member_key(key: PRNGKeyArray, member: ArrayLike) -> PRNGKeyArray:
    """The first member has the weights of the lone network with the same seed."""
    return jnp.where(member == 0, key, jax.random.fold_in(jax.random.fold_in(key, 2**32 - 1), member))


def _lengthscales(module: nnx.Module) -> list[Hyper]:
    found = (each for _, each in nnx.iter_modules(module) if isinstance(each, Hyper))
    return [each for each in found if "lengthscale" in each.name]


class Dictionary(nnx.Module):
    """Named kernels, each of which can be had at any value of the model's lengthscale.

    A lengthscale written in an expression holds at the config's value, and moves in proportion.
    """

    def __init__(self, config: ModelConfig, names: tuple[str, ...], dim: int) -> None:
        own = (replace(unit_config(config, name), lengthscale=config.lengthscale) for name in names)
        self.kernels = nnx.List(NamedKernel(each, dim, f"member{index}_") for index, each in enumerate(own))
        self.centre = Frozen(jnp.asarray(config.lengthscale, float))
        self.working_grams = tuple(
            NamedKernel(replace(config, kernel=name), dim).working_grams() for name in names
        )

    def __call__(self, index: int, lengthscale: Array) -> Kernel:
        copy = jax.tree.map(lambda leaf: leaf, self.kernels[index])
        for each in _lengthscales(copy):
            each.centre = Frozen(each.centre.get_value() * lengthscale / self.centre.get_value())
        return copy()


def _kernel_names(config: ModelConfig) -> tuple[str, ...]:
    names, ratios = option(config, "kernels"), option(config, "lengthscale_ratios")
    if names and config.kernel not in ("rbf", *names):
        raise InputError(f"--model.kernels replaces --model.kernel {config.kernel}; list it there instead")
    for flag, values, most in ("kernels", names, MOST_KERNELS), ("lengthscale-ratios", ratios, MOST_RATIOS):
        if len(set(values)) < len(values):
            raise InputError(f"--model.{flag} lists a value twice; use --model.copies to repeat members")
        if len(values) > most:
            raise InputError(f"--model.{flag} lists {len(values):,} values; give at most {most:,}")
    if config.member == "gp" and option(config, "copies") > 1:
        raise InputError("copies of an exact kernel are all alike; leave out --model.copies")
    names = names or (config.kernel,)
    layered = config.member != "gp" or any("network" in name for name in names)
    if not layered and (config.activation, config.depth) != ("cos", 1):
        raise InputError(
            "these exact kernels have no layers; leave out --model.activation and --model.depth, "
            "or use --model.member rff"
        )
    return names


class Combination(Model):
    """A model made of members. A subclass gives it a `lengthscale` and defines `shares`."""

    lengthscale: Hyper

    def __init__(self, config: ModelConfig, dim: int) -> None:
        super().__init__(config)
        self.variance = hyper(config, "variance")
        self.names, self.copies = _kernel_names(config), int(option(config, "copies"))
        exact = config.member == "gp"
        named = (config.activation, config.depth) == ("cos", 1) and "smoothness" not in (config.learn or ())
        self.dictionary = nnx.data(Dictionary(config, self.names, dim) if exact or named else None)
        """The members themselves, or the kernels that single cosine layers tend to."""
        self.frequency_scale = Frozen(jnp.asarray(1 if exact else config.weight_scale, float))
        self.scaled = (True,) * len(self.names)
        if self.dictionary is not None:
            self.scaled = tuple(bool(_lengthscales(kernel)) for kernel in self.dictionary.kernels)
        if not any(self.scaled) and "lengthscale" in (config.learn or ()):
            raise InputError("none of these members has a lengthscale; leave it out of --model.learn")
        ratios = [option(config, "lengthscale_ratios") if scaled else (1.0,) for scaled in self.scaled]
        self.kernel_of = tuple(index for index, own in enumerate(ratios) for _ in own)
        """Each entry's position in `names`."""
        self.ratios = Frozen(jnp.asarray(np.concatenate(ratios)))

    def shares(self) -> Float[Array, " members"]:
        """Each member's part of the kernel; they sum to 1."""
        raise NotImplementedError

    def count(self) -> int:
        """J, the number of members."""
        return self.copies * len(self.kernel_of)

    def entries(self) -> list[Entry]:
        pairs = zip(self.kernel_of, np.asarray(self.ratios.get_value()).tolist(), strict=True)
        return [Entry(self.names[index], ratio if self.scaled[index] else None) for index, ratio in pairs]

    def limits(self) -> list[Kernel]:
        """Each entry's kernel at infinite width and unit variance; none if these are learned or unknown."""
        learned = {each.name for each in self.learned_hypers().values()}
        if self.dictionary is None or learned - {"noise", "variance", "weights"}:
            return []
        lengthscales = self.lengthscale() * self.ratios.get_value() / self.frequency_scale.get_value()
        return [self.dictionary(*pair) for pair in zip(self.kernel_of, lengthscales, strict=True)]

    def hyperparameters(self) -> dict[str, Array]:
        """The members' own are left out unless they are learned."""
        learned = self.learned_hypers().values()
        return {each.name: each() for each in (self.noise, self.variance, self.lengthscale, *learned)}
