"""The student's kernel."""

from fl.config.fields import section


@section
class KernelOptions:
    kernel: str = "rbf"
    """rbf, matern12, matern32, matern52 or matern. For cosine layers, the law of the frequencies."""
