"""The options of the models that take a kernel, and of those that have hidden layers."""

from typing import Any

from fl.errors import InputError
from fl.expression import factors, parse, reads_smoothness
from fl.kernels import Kernel
from fl.kernels.named import KernelLike, text_or_kernel
from fl.models.spec import ScaledSpec
from fl.options import Activation, Count, NonNegative, Positive, Scaling, usual_weight_scale

USUAL_SMOOTHNESS = 1.5


class KernelSpec(ScaledSpec):
    """A model that is made from a kernel. That may be an infinite network, so it has a network's options.

    Once it is built, `kernel` is an expression if it can be written as one, and else a `Kernel`.
    """

    kernel: KernelLike = "rbf"
    lengthscale: Positive = None  # type: ignore[assignment]
    smoothness: Positive = USUAL_SMOOTHNESS
    depth: Count = 1
    activation: Activation = "cos"
    weight_scale: Positive | None = None
    bias_scale: NonNegative = 1.0

    def check(self) -> None:
        vars(self)["kernel"] = text_or_kernel(self.kernel, "model.kernel")
        kernels = self.all_kernels()
        if self.lengthscale is None:
            # A user's own kernel is taken as it is written.
            vars(self)["lengthscale"] = 1.0 if any(isinstance(each, Kernel) for each in kernels) else 0.5
        if "torus" in kernels:
            return self.check_torus()
        texts = [each for each in kernels if isinstance(each, str)]
        if any(factor.kernel == "bnn" for text in texts for factor in factors(parse(text))):
            raise InputError("`model.kernel`: bnn is a teacher; use `model=BNN()`, or the kernel network")
        if self.smoothness != USUAL_SMOOTHNESS and not reads_smoothness(texts, self.smoothness):
            raise InputError(
                f"`model.smoothness` does nothing with `model.kernel` {' '.join(texts) or 'of your own'}; "
                "leave it out, or use `model.kernel='matern'`"
            )

    def check_torus(self) -> None:
        raise InputError("`model.kernel='torus'` needs `model=GP()`")

    def all_kernels(self) -> tuple[KernelLike, ...]:
        return (self.kernel,)

    def weight_sd(self) -> float:
        """σ_w."""
        return self.weight_scale or usual_weight_scale(self.activation)

    def has_default_layers(self) -> bool:
        return (self.activation, self.depth) == ("cos", 1)


class NetworkSpec(KernelSpec):
    """A model with hidden layers. `width` is that of every layer, or lists each layer's."""

    width: Count | tuple[Count, ...] = 128

    def check(self) -> None:
        if isinstance(self.width, tuple):
            if not self.width or self.depth not in (1, len(self.width)):
                raise InputError(
                    f"`model.width` lists {len(self.width)} layers, but `model.depth` is {self.depth}"
                )
            vars(self)["depth"] = len(self.width)
        super().check()

    def widths(self) -> tuple[int, ...]:
        return self.width if isinstance(self.width, tuple) else (self.width,) * self.depth

    def readout_variance(self) -> float:
        """The factor on the last layer's Gram, or the centre of its prior."""
        return self.variance

    def count_weights(self, dim: int) -> int:
        """Of the hidden layers. A depth of billions is counted without listing its layers."""
        if isinstance(self.width, tuple):
            return sum(fan_in * width for fan_in, width in zip((dim, *self.width), self.width, strict=False))
        return self.width * (dim + (self.depth - 1) * self.width)

    def at_unit_scale(self, kernel: KernelLike) -> "NetworkSpec":
        """A part of this model, whose lengthscale and variance are 1 because the whole holds its own."""
        own = {name: getattr(self, name) for name in NetworkSpec.option_names()}
        learn = tuple(name for name in self.learn if name not in ("lengthscale", "variance"))
        reads = isinstance(kernel, str) and reads_smoothness([kernel], self.smoothness)
        unit: dict[str, Any] = {"lengthscale": 1.0, "variance": 1.0, "ard": False, "learn": learn}
        unit |= {"kernel": kernel, "smoothness": self.smoothness if reads else USUAL_SMOOTHNESS}
        return NetworkSpec(**own | unit)


class ReadoutSpec(NetworkSpec):
    """A network whose output is a linear readout of its last hidden layer."""

    scaling: Scaling | None = None

    def readout_variance(self) -> float:
        return self.variance / self.widths()[-1] if self.scaling == "mean-field" else self.variance
