"""A Flax module, NNX or linen, as a pure function of named arrays."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import linen, nnx
from jaxtyping import Array, PRNGKeyArray

from fl.errors import InputError

FlaxModule = nnx.Module | linen.Module


@dataclass(frozen=True, eq=False)
class Function:
    """The module without its arrays. Compiled programs are shared only between equal ones."""

    code: Any
    """An NNX graph, or an unbound linen module."""
    structure: Any

    def __call__(self, parameters: list[Array], others: list[Array], x: Array) -> Any:
        learned, rest = jax.tree.unflatten(self.structure, [*parameters, *others])
        if isinstance(self.code, linen.Module):
            return self.code.apply({"params": learned, **rest}, x)
        return nnx.merge(self.code, learned, rest)(x)

    def __eq__(self, other: object) -> bool:
        # A linen module's fields may be arrays, which `==` cannot judge.
        return (
            isinstance(other, Function)
            and self.structure == other.structure
            and (self.code is other.code or (isinstance(self.code, nnx.GraphDef) and self.code == other.code))
        )

    def __hash__(self) -> int:
        return hash(self.structure)


class Parts(NamedTuple):
    function: Function
    parameters: dict[str, Array]
    """By dotted path, in the order that the function takes them."""
    others: list[Array]
    """Running statistics, random keys and any other state."""


def take_apart(module: object, dim: int, key: PRNGKeyArray) -> Parts:
    """The module itself is left as it was. `key` initialises an unbound linen module."""
    code: Any
    states: list[Any]
    if isinstance(module, nnx.Module):
        copy = nnx.clone(module)
        copy.eval()
        code, *states = nnx.split(copy, nnx.Param, ...)
        learned, rest = states
    elif isinstance(module, linen.Module):
        code, variables = module.unbind() if module.scope else (module, module.init(key, jnp.zeros((2, dim))))
        rest = dict(variables)
        learned = rest.pop("params", {})
    else:
        given = f"the class {module.__name__}" if isinstance(module, type) else f"a {type(module).__name__}"
        raise InputError(f"the module is {given}; give an instance of a Flax module, NNX or linen")
    parameters = {_dotted(path): jnp.asarray(leaf) for path, leaf in jax.tree.leaves_with_path(learned)}
    return Parts(Function(code, jax.tree.structure((learned, rest))), parameters, jax.tree.leaves(rest))


def _dotted(path: tuple) -> str:
    """Attribute keys are the boxes that Flax puts around an array."""
    keys = (key for key in path if not isinstance(key, jax.tree_util.GetAttrKey))
    return jax.tree_util.keystr(tuple(keys), simple=True, separator=".")
