"""Which rows are held out."""

import numpy as np
from jaxtyping import Bool, Shaped

from fl.data.table.options import SplitOptions
from fl.errors import InputError

TEST_FRACTION = 0.1
NOUNS = {"group": "groups", "time": "times", "shift": "values"}
ORDERED = {"time": "the last", "shift": "the largest"}


def held_out(
    keys: Shaped[np.ndarray, " rows"], options: SplitOptions, stream: np.random.SeedSequence
) -> tuple[Bool[np.ndarray, " rows"], str]:
    """The test rows, and a phrase for them. Rows with equal keys stay together; time runs with the keys."""
    values, member = np.unique(keys, return_inverse=True)
    count = len(values)
    noun = NOUNS[options.split] if options.split_by else "rows"
    if count < (options.folds or 2):
        remedy = "lower `data.folds`" if options.folds else "give test rows with `data.test_file`"
        raise InputError(f"there are too few usable {noun} ({count}) to hold some out; {remedy}")
    order = (
        np.arange(count)[::-1]
        if options.split in ORDERED
        else np.random.default_rng(stream).permutation(count)
    )
    if options.folds:
        chosen = np.array_split(order, options.folds)[options.fold]
        phrase = f"fold {options.fold} of {options.folds} random folds of the {noun}"
    else:
        chosen = order[: np.clip(round(count * (options.test_fraction or TEST_FRACTION)), 1, count - 1)]
        phrase = f"{ORDERED.get(options.split, 'a random')} {len(chosen)} of {count} {noun}"
    return np.isin(member, chosen), phrase
