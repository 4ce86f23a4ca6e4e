"""What theory says of the posterior of a BNN of finite width, without sampling it."""

from fl.finite_width.expansion import first_order
from fl.finite_width.linear import deep_linear
from fl.finite_width.rescaling import infinite_width, kernel_rescaling
from fl.finite_width.self_consistency import self_consistent
from fl.finite_width.theory import Theory

__all__ = ["Theory", "deep_linear", "first_order", "infinite_width", "kernel_rescaling", "self_consistent"]
