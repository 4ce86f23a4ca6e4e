"""The devices that a process computes on, and the settings that a GPU needs. Importing it starts nothing."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import Any

import jax
from jax._src.xla_bridge import backends_are_initialized

PREALLOCATE, VISIBLE = "XLA_PYTHON_CLIENT_PREALLOCATE", "CUDA_VISIBLE_DEVICES"
FRACTIONS = ("XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION")
"""The present name and the older one. JAX refuses to start if both are set."""
USUAL_FRACTION = 0.75
"""Of a card's memory, which JAX lets one process have."""

_sharers = 1
"""The processes that share this one's card, if JAX had started before it could be told of them."""


def devices() -> list[Any]:
    """JAX's default device if one has been chosen, and else all of this machine's."""
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    return [chosen] if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)


def on_cpu() -> bool:
    return devices()[0].platform == "cpu"


def batched() -> bool:
    """Whether chains and draws run as one program: on an accelerator, or on several virtual CPU devices."""
    return not on_cpu() or len(devices()) > 1


def device_memory() -> int | None:
    """The bytes that this process may use on each accelerator; None on a CPU, or if JAX reports no limit."""
    if on_cpu():
        return None
    limits = [(device.memory_stats() or {}).get("bytes_limit", 0) for device in devices()]
    return min(limits) // _sharers or None


def held_together(copies: int, cores: int) -> int:
    """How many of these chains or starts are in one memory at once."""
    if not batched():
        return min(copies, cores)
    return copies if device_memory() is None else -(-copies // len(devices()))


@contextlib.contextmanager
def starting() -> Iterator[None]:
    """Start JAX by the end of this block, with two defaults of a GPU changed. A user's own settings win.

    JAX would take three quarters of every card at once, even for a process that only drives a sweep or draws
    figures. And it would multiply float32 matrices, as a user's module may, with ten bits of each number.
    """
    unset = PREALLOCATE not in os.environ
    os.environ.setdefault(PREALLOCATE, "false")
    try:
        yield
        jax.devices()
    finally:
        if unset:
            del os.environ[PREALLOCATE]
    if not on_cpu() and jax.config.values["jax_default_matmul_precision"] is None:
        jax.config.update("jax_default_matmul_precision", "highest")


def cards() -> list[str]:
    """The devices, by the names that CUDA_VISIBLE_DEVICES takes. JAX numbers only the visible ones."""
    visible, numbers = os.environ.get(VISIBLE), [device.local_hardware_id for device in devices()]
    if visible and not on_cpu():
        return [visible.split(",")[number].strip() for number in numbers]
    return [str(number) for number in numbers]


def take_card(worker: int, workers: int, names: Sequence[str]) -> None:
    """Start this process on one of the `cards`, which the workers take in turn and share equally."""
    global _sharers
    place = worker % len(names)
    sharers = max(len(range(place, workers, len(names))), 1)
    if backends_are_initialized():
        # A new process imports the user's script again, and that may have started JAX on every card.
        _sharers = sharers
    else:
        fraction = next((name for name in FRACTIONS if os.environ.get(name)), FRACTIONS[0])
        share = float(os.environ.get(fraction) or USUAL_FRACTION) / sharers
        os.environ.update({VISIBLE: names[place]} | ({fraction: str(share)} if sharers > 1 else {}))
    with starting():
        found = jax.local_devices()
    if len(found) > 1:
        jax.config.update("jax_default_device", found[place % len(found)])
