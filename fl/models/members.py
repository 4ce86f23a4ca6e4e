"""What the average, the mixture and mkl share: a list of members, and weights on them.

An entry of the list is a kernel at one multiple of the model's lengthscale. With E entries, member j is copy
j // E of entry j % E, so asking for more copies keeps the earlier members.
"""

from typing import Annotated, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray
from pydantic import Field

from fl.errors import InputError
from fl.kernels import Kernel
from fl.kernels.function import label_of
from fl.kernels.named import KernelLike, text_or_kernel
from fl.models.base import Model
from fl.models.hidden import kernel_hypers
from fl.models.kernel_spec import NetworkSpec
from fl.models.latent import Frozen, Hyper, hyper
from fl.models.named_kernel import NamedKernel
from fl.models.own_kernel import kernel_module
from fl.options import Count, Positive

Ratios = Annotated[tuple[Positive, ...], Field(min_length=1)]
MOST_KERNELS = 16
MOST_RATIOS = 1000


class Entry(NamedTuple):
    kernel: str
    ratio: float | None
    """None for a kernel that has no lengthscale, which is listed once."""


class MembersSpec(NetworkSpec):
    """A model whose members are each of `kernels` at each of `lengthscale_ratios` times the lengthscale."""

    member: Literal["rff", "bnn", "gp"] = "rff"
    kernels: tuple[KernelLike, ...] = ()
    lengthscale_ratios: Ratios = (0.5, 1.0, 2.0)
    copies: Count = 1

    def all_kernels(self) -> tuple[KernelLike, ...]:
        return self.kernels or (self.kernel,)

    def check(self) -> None:
        vars(self)["kernels"] = tuple(text_or_kernel(each, "model.kernels") for each in self.kernels)
        super().check()
        if self.kernels and self.kernel not in ("rbf", *self.kernels):
            raise InputError(f"`model.kernels` replaces `model.kernel` {self.kernel}; list it there instead")
        for name, most in ("kernels", MOST_KERNELS), ("lengthscale_ratios", MOST_RATIOS):
            values = getattr(self, name)
            if len(set(values)) < len(values):
                raise InputError(f"`model.{name}` lists a value twice; use `model.copies` to repeat members")
            if len(values) > most:
                raise InputError(f"`model.{name}` lists {len(values):,} values; give at most {most:,}")
        if self.member == "gp" and self.copies > 1:
            raise InputError("copies of an exact kernel are all alike; leave out `model.copies`")
        texts = [each for each in self.all_kernels() if isinstance(each, str)]
        layered = self.member != "gp" or any("network" in text for text in texts)
        if not layered and not self.has_default_layers():
            raise InputError(
                "these exact kernels have no layers; leave out `model.activation` and `model.depth`, "
                "or use `model.member='rff'`"
            )


def member_key(key: PRNGKeyArray, member: ArrayLike) -> PRNGKeyArray:
    """The first member has the weights of the lone network with the same seed."""
    return jnp.where(member == 0, key, jax.random.fold_in(jax.random.fold_in(key, 2**32 - 1), member))


def _lengthscales(module: nnx.Module) -> list[Hyper]:
    found = (each for _, each in nnx.iter_modules(module) if isinstance(each, Hyper))
    return [each for each in found if "lengthscale" in each.name]


class Dictionary(nnx.Module):
    """Kernels, each of which can be had at any value of the model's lengthscale.

    A lengthscale written in an expression holds at the model's given value, and moves in proportion.
    """

    def __init__(self, spec: MembersSpec, dim: int) -> None:
        units = [
            spec.at_unit_scale(each).replace(lengthscale=spec.lengthscale) for each in spec.all_kernels()
        ]
        self.kernels = nnx.List(
            kernel_module(each, dim, f"member{index}_") for index, each in enumerate(units)
        )
        self.centre = Frozen(jnp.asarray(spec.lengthscale, float))
        self.working_grams = tuple(
            kernel_module(each.replace(learn=spec.learn), dim).working_grams() for each in units
        )

    def __call__(self, index: int, lengthscale: Array) -> Kernel:
        copy = jax.tree.map(lambda leaf: leaf, self.kernels[index])
        for each in _lengthscales(copy):
            each.centre = Frozen(each.centre.get_value() * lengthscale / self.centre.get_value())
        return copy()

    def written_ratios(self) -> Float[Array, " kernels"]:
        """Each kernel's lengthscale over the model's; 1 if it has none, or several."""
        own = ([each.centre.get_value() for each in _lengthscales(kernel)] for kernel in self.kernels)
        centre = self.centre.get_value()
        return jnp.stack([c[0] if len(c) == 1 and not c[0].ndim else centre for c in own]) / centre


class Combination(Model):
    """A model made of members. A subclass gives it a `lengthscale` and defines `shares`."""

    lengthscale: Hyper

    chooses_one: ClassVar[bool] = True
    """Whether a draw gives its whole kernel to one member, so that the shares are probabilities."""

    def __init__(self, spec: MembersSpec, dim: int) -> None:
        super().__init__(spec)
        self.variance, self.copies = hyper(spec, "variance"), spec.copies
        self.names = tuple(
            label_of(each).partition(" ")[0] if isinstance(each, Kernel) else str(each)
            for each in spec.all_kernels()
        )
        exact = spec.member == "gp"
        named = spec.has_default_layers() and "smoothness" not in spec.learn
        self.dictionary = nnx.data(Dictionary(spec, dim) if exact or named else None)
        """The members themselves, or the kernels that single cosine layers tend to."""
        self.frequency_scale = Frozen(jnp.asarray(1 if exact else spec.weight_sd(), float))
        self.scaled = (True,) * len(self.names)
        if self.dictionary is not None:
            self.scaled = tuple(bool(_lengthscales(kernel)) for kernel in self.dictionary.kernels)
        if not any(self.scaled) and "lengthscale" in spec.learn:
            raise InputError("none of these members has a lengthscale; leave it out of `model.learn`")
        ratios = [spec.lengthscale_ratios if scaled else (1.0,) for scaled in self.scaled]
        self.kernel_of = tuple(index for index, own in enumerate(ratios) for _ in own)
        """Each entry's position in `names`."""
        self.ratios = Frozen(jnp.asarray(np.concatenate(ratios)))

    def shares(self) -> Float[Array, " members"]:
        """Each member's part of the kernel; they sum to 1."""
        raise NotImplementedError

    def amplitudes(self) -> Float[Array, "signs members"] | None:
        """If the kernel is Σ β_j² K_j, equally likely values of β that give each entry its law."""
        return None

    def check_rows(self, x: np.ndarray, y: np.ndarray) -> None:
        for kernel in () if self.dictionary is None else self.dictionary.kernels:
            kernel.check_rows(x)

    def count(self) -> int:
        """J, the number of members."""
        return self.copies * len(self.kernel_of)

    def entries(self) -> list[Entry]:
        pairs = zip(self.kernel_of, np.asarray(self.ratios.get_value()).tolist(), strict=True)
        return [Entry(self.names[index], ratio if self.scaled[index] else None) for index, ratio in pairs]

    def limits(self) -> list[Kernel]:
        """Each entry's kernel at infinite width and unit variance; none if these are learned or unknown."""
        learned = {each.name for each in kernel_hypers(self).values()}
        if self.dictionary is None or learned - {"variance", "weights"}:
            return []
        lengthscales = self.lengthscale() * self.ratios.get_value() / self.frequency_scale.get_value()
        return [self.dictionary(*pair) for pair in zip(self.kernel_of, lengthscales, strict=True)]

    def hyperparameters(self) -> dict[str, Array]:
        """The members' own are left out unless they are learned."""
        of_likelihood = (
            [each for _, each in nnx.iter_modules(self.likelihood) if isinstance(each, Hyper)]
            if self.likelihood
            else []
        )
        shared = self.noise, self.variance, self.lengthscale, *of_likelihood
        return {each.name: each() for each in self.hypers() if each.learned or any(each is s for s in shared)}

    def periods(self) -> dict[str, Array]:
        """Those of named kernels. A user's own is stretched by each entry, so it has no one period."""
        kernels = () if self.dictionary is None else self.dictionary.kernels
        return {
            name: v for each in kernels if isinstance(each, NamedKernel) for name, v in each.periods().items()
        }
