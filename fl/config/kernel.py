"""The student's kernel."""

from typing import Any

import pydantic

from fl.config.references import Reference, is_reference
from fl.config.unset import OrUnset, UsualText
from fl.expression import factors, parse
from fl.options import NonNegative, section


@section
class KernelOptions:
    kernel: OrUnset[str] = UsualText("rbf")
    """rbf, matern12, matern32, matern52 or matern; for cosine layers, the law of the frequencies. A gp also
    takes rq, periodic, spectral, 'spectral_mixture(3)', linear, envelope, nonstationary, network (the
    infinite-width limit), torus, or an expression such as '4 * rbf(2) * periodic(period=0.5) + matern32', or
    your own as file.py:name."""
    tau: OrUnset[NonNegative] = 0.0
    """τ of the `torus` kernel, variance·(−Δ + τ²)^−smoothness."""

    @pydantic.model_validator(mode="after")
    def _kernel_exists(self: Any) -> Any:
        if self.kernel == "torus":
            if self.kind != "gp" and not is_reference(self.kind):
                raise ValueError("--model.kernel torus needs --model.kind gp")
            return self
        if self.tau and not is_reference(self.kind):
            raise ValueError("--model.tau belongs to --model.kernel torus; leave it out")
        for flag, text in [("kernel", self.kernel), *(("kernels", text) for text in self.kernels or ())]:
            try:
                if text is None or (is_reference(text) and Reference.of(text)):
                    continue
                names = {factor.kernel for factor in factors(parse(text))}
            except ValueError as error:
                raise ValueError(f"--model.{flag}: {error}") from None
            if "bnn" in names:
                raise ValueError(
                    f"--model.{flag}: bnn is a teacher; use --model.kind bnn, or the kernel network"
                )
        return self
