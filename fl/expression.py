"""Kernels written as sums and products, such as `2^2 * rbf(40) * periodic(period=1) + matern32`.

The text is parsed, never run.
"""

import ast
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache

PARAMETERS = {
    "rbf": ("lengthscale",),
    "matern12": ("lengthscale",),
    "matern32": ("lengthscale",),
    "matern52": ("lengthscale",),
    "matern": ("lengthscale", "smoothness"),
    "rq": ("lengthscale", "alpha"),
    "periodic": ("lengthscale", "period"),
    "spectral": ("lengthscale", "period"),
    "linear": ("lengthscale?",),
    "envelope": ("growth",),
    "nonstationary": ("lengthscale", "right_lengthscale", "smoothness", "right_smoothness?", "blend?"),
    "network": ("lengthscale", "smoothness?"),
    "bnn": ("lengthscale", "smoothness?"),
}
"""Each kernel's parameters, in positional order. One marked `?` exists only if it is written."""

DEFAULTS = {"period": 1.0, "alpha": 1.0, "growth": 1.0}
"""The values of the parameters that have no option."""
HALF_INTEGERS = {"matern12": 0.5, "matern32": 1.5, "matern52": 2.5}
"""The ν that these kernels have in their names."""
RIGHT_RATIO = 0.25
"""A nonstationary kernel that names nothing for its right side has this much of the lengthscale there."""
MIXTURE = "spectral_mixture"
"""`spectral_mixture(3)` is short for a sum of three `spectral` terms."""
MOST_COMPONENTS = 100
LONGEST = 1000
Value = float | tuple[float, ...]


@dataclass(frozen=True)
class Slot:
    """One number of an expression."""

    parameter: str
    value: Value | None
    """None where it is left to the option of the same name."""
    ratio: float = 1.0
    """What the option's value is multiplied by."""
    owner: str = ""
    """What tells it from its namesakes: `rbf_2.`, `term_1.`, or nothing for a lone kernel."""

    @property
    def label(self) -> str:
        return self.owner + self.parameter

    @property
    def name(self) -> str:
        """The hyperparameter that it is one of."""
        return self.parameter.removeprefix("right_")

    def filled(self, options: object) -> Value:
        """The value, given the model or teacher whose options fill in what the expression leaves out."""
        return self.ratio * getattr(options, self.name) if self.value is None else self.value


@dataclass(frozen=True)
class Factor:
    kernel: str
    slots: tuple[Slot, ...]


@dataclass(frozen=True)
class Term:
    """A variance times a product of kernels and of bracketed sums."""

    variance: Slot
    factors: tuple["Factor | Expression", ...]


Expression = tuple[Term, ...]


@cache
def parse(text: str) -> Expression:
    """The terms of a kernel's name or expression, or a ValueError that says what is wrong with it."""
    if len(text) > LONGEST:
        raise ValueError(f"a kernel expression has at most {LONGEST} characters")
    try:
        expression = _sum(_tree(text), None)
    except (SyntaxError, RecursionError):
        raise ValueError(f"cannot read {text!r} as a sum of products of {_NAMES}") from None
    return expression if len(factors(expression)) == 1 else _labelled(expression, Counter())


def terms(expression: Expression) -> Iterator[Term]:
    """Every term, those within brackets included."""
    for term in expression:
        yield term
        for factor in term.factors:
            yield from () if isinstance(factor, Factor) else terms(factor)


def factors(expression: Expression) -> list[Factor]:
    return [factor for term in terms(expression) for factor in term.factors if isinstance(factor, Factor)]


def slots(expression: Expression) -> list[Slot]:
    variances = [term.variance for term in terms(expression)]
    return variances + [slot for factor in factors(expression) for slot in factor.slots]


def reads_smoothness(texts: Iterable[str], smoothness: float) -> bool:
    """Whether one of these kernels takes this ν from its owner's options, or has it in its name."""
    expressions = [parse(text) for text in texts]
    unset = any(slot.name == "smoothness" and slot.value is None for e in expressions for slot in slots(e))
    return unset or any(HALF_INTEGERS.get(f.kernel) == smoothness for e in expressions for f in factors(e))


def with_period(text: str, period: Value) -> str | None:
    """The expression with this period in each periodic kernel that lacks one, if any does."""
    filled = []

    class Filler(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.expr:
            return self.visit_Call(ast.Call(node, [], [])) if node.id == "periodic" else node

        def visit_Call(self, node: ast.Call) -> ast.expr:
            if (
                ast.unparse(node.func) == "periodic"
                and len(node.args) < 2
                and "period" not in {w.arg for w in node.keywords}
            ):
                filled.append(node)
                node.keywords.append(ast.keyword("period", ast.parse(repr(period), mode="eval").body))
            return node

    tree = Filler().visit(_tree(text))
    return ast.unparse(tree) if filled else None


def check_setting(expression: Expression, dim: int, activation: str) -> None:
    """Raise a ValueError if the expression does not suit this many inputs, or these hidden units."""
    for factor in factors(expression):
        if factor.kernel in ("network", "bnn") and len(factor.slots) > 1 and activation != "cos":
            raise ValueError(f"a smoothness sets the frequencies of cosine units, not of {activation} units")
    for slot in slots(expression):
        if isinstance(slot.value, tuple) and len(slot.value) != dim:
            raise ValueError(f"{slot.label} lists {len(slot.value)} values, but the inputs number {dim}")


_NAMES = ", ".join(name for name in (*PARAMETERS, MIXTURE) if name != "bnn")
_NAMES += " (or bnn as a teacher, or torus alone)"


def _tree(text: str) -> ast.expr:
    return ast.parse(" ".join(text.split()).replace("^", "**"), mode="eval").body


def _operands(node: ast.expr, operator: type) -> list[ast.expr]:
    if isinstance(node, ast.BinOp) and isinstance(node.op, operator):
        return _operands(node.left, operator) + _operands(node.right, operator)
    return [node]


def _sum(node: ast.expr, default_variance: float | None) -> Expression:
    return tuple(term for part in _operands(node, ast.Add) for term in _terms(part, default_variance))


def _terms(node: ast.expr, default_variance: float | None) -> Expression:
    """One product, or the components of a spectral mixture that stands alone."""
    numbers: list[float] = []
    components: list[Factor] = []
    found: list[Factor | Expression] = []
    for part in _operands(node, ast.Mult):
        if not any(isinstance(inner, ast.Name) for inner in ast.walk(part)):
            numbers.append(_number(part))
        elif len(_operands(part, ast.Add)) > 1:
            found.append(_sum(part, 1.0))
        elif ast.unparse(part.func if isinstance(part, ast.Call) else part) == MIXTURE:
            components = _components(part)
            found.append(_sharing(1.0, components))
        else:
            found.append(_factor(part))
    if not found:
        raise ValueError(f"the term {ast.unparse(node)} has no kernel; the kernels are {_NAMES}")
    variance = _positive(math.prod(numbers), node) if numbers else default_variance
    if components and len(found) == 1:
        return _sharing(variance, components)
    return (Term(Slot("variance", variance), tuple(found)),)


def _components(node: ast.expr) -> list[Factor]:
    """Their periods are 1, 1/2, 1/3 and so on, since no gradient would part equal components."""
    match node:
        case ast.Call(_, [ast.Constant(count)], []) | ast.Call(
            _, [], [ast.keyword("components", ast.Constant(count))]
        ) if type(count) is int and 1 <= count <= MOST_COMPONENTS:
            periods = (Slot("period", 1 / number) for number in range(1, count + 1))
            return [Factor("spectral", (Slot("lengthscale", None), period)) for period in periods]
    raise ValueError(
        f"cannot read {ast.unparse(node)}; give the number of components, from 1 to {MOST_COMPONENTS}, "
        f"as in {MIXTURE}(3)"
    )


def _sharing(variance: float | None, components: list[Factor]) -> Expression:
    share = Slot("variance", variance and variance / len(components), 1 / len(components))
    return tuple(Term(share, (component,)) for component in components)


def _factor(node: ast.expr) -> Factor:
    call = node if isinstance(node, ast.Call) else ast.Call(node, [], [])
    kernel = ast.unparse(call.func)
    if kernel not in PARAMETERS:
        raise ValueError(f"unknown kernel {kernel!r}; use sums and products of {_NAMES}")
    names = [name.rstrip("?") for name in PARAMETERS[kernel]]
    given = dict(zip(names, call.args, strict=False)) | {word.arg: word.value for word in call.keywords}
    if len(given) != len(call.args) + len(call.keywords) or not given.keys() <= set(names):
        raise ValueError(f"cannot read {ast.unparse(node)}; {kernel} takes {', '.join(names)}, once each")
    present = (name for name in names if name in given or name in PARAMETERS[kernel])
    own = {
        name: Slot(name, _value(name, given[name]) if name in given else DEFAULTS.get(name))
        for name in present
    }
    if kernel == "nonstationary" and "right_lengthscale" not in given:
        left, ratio = own["lengthscale"].value, 1.0 if "right_smoothness" in given else RIGHT_RATIO
        right = tuple(ratio * value for value in left) if isinstance(left, tuple) else left and ratio * left
        own["right_lengthscale"] = Slot("right_lengthscale", right, ratio)
    return Factor(kernel, tuple(own.values()))


def _value(parameter: str, node: ast.expr) -> Value:
    if isinstance(node, ast.List | ast.Tuple) and parameter.endswith(("lengthscale", "period", "growth")):
        return tuple(map(_number, node.elts))
    if parameter == "blend" and isinstance(node, ast.Constant) and node.value == 0:
        return 0.0
    return _number(node)


def _number(node: ast.expr) -> float:
    """A positive literal, or products, quotients and powers of such."""
    value = math.nan
    try:
        match node:
            case ast.Constant(int() | float() as literal):
                value = float(literal)
            case ast.BinOp(left, ast.Mult(), right):
                value = _number(left) * _number(right)
            case ast.BinOp(left, ast.Div(), right):
                value = _number(left) / _number(right)
            case ast.BinOp(left, ast.Pow(), ast.UnaryOp(ast.USub(), right)):
                value = _number(left) ** -_number(right)
            case ast.BinOp(left, ast.Pow(), right):
                value = _number(left) ** _number(right)
    except OverflowError:
        value = math.inf
    return _positive(value, node)


def _positive(value: float, node: ast.expr) -> float:
    if not 0 < value < math.inf:
        raise ValueError(f"{ast.unparse(node)} is not a positive, finite number")
    return value


def _labelled(expression: Expression, seen: Counter[str]) -> Expression:
    """Number the terms, and the kernels of each name, from the left."""

    def owner(name: str) -> str:
        seen[name] += 1
        return f"{name}_{seen[name]}."

    def label(factor: Factor | Expression) -> Factor | Expression:
        if not isinstance(factor, Factor):
            return _labelled(factor, seen)
        own = owner(factor.kernel)
        return replace(factor, slots=tuple(replace(slot, owner=own) for slot in factor.slots))

    return tuple(
        Term(replace(term.variance, owner=owner("term")), tuple(map(label, term.factors)))
        for term in expression
    )
