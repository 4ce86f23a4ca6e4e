"""From a teacher's f to what is observed. Each row's draw is the same however many rows follow it."""

import numpy as np
from jaxtyping import Bool, Float, Int

Stream = np.random.SeedSequence


def noise_draws(rows: int, stream: Stream, tail: float | None) -> Float[np.ndarray, " rows"]:
    """Standard normals, or the same ones over √Gamma(ν/2, rate ν/2), which follow Student's t."""
    white = np.random.default_rng(stream).standard_normal(rows)
    if tail is None:
        return white
    return white / np.sqrt(_child(stream, 0).gamma(tail / 2, 2 / tail, rows))


def outlying(rows: int, stream: Stream, share: float) -> Bool[np.ndarray, " rows"]:
    """The outliers at a smaller share are among those at a larger one."""
    return _child(stream, 1).random(rows) < share


def label_draws(f: Float[np.ndarray, "rows logits"], stream: Stream) -> Int[np.ndarray, " rows"]:
    """Classes with the probabilities softmax(f), by Gumbel's trick. One column is the logits (0, f)."""
    logits = f if f.shape[1] > 1 else np.hstack([np.zeros_like(f), f])
    return (logits + np.random.default_rng(stream).gumbel(size=logits.shape)).argmax(axis=1)


def _child(stream: Stream, index: int) -> np.random.Generator:
    """Unlike `spawn`, this gives the same generator each time."""
    return np.random.default_rng(Stream(stream.entropy, spawn_key=(*stream.spawn_key, index)))
