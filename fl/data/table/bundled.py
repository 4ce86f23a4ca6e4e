"""The tables that come with scikit-learn, so that a study of real data needs no file and no download."""

import pandas as pd

from fl.data.table.options import BUNDLED
from fl.errors import InputError, nearest

NAMES = ("diabetes", "digits", "breast-cancer", "wine", "iris")


def bundled_csv(path: str) -> bytes:
    """Of `sklearn:NAME`. Digits have pixels in [0, 1], and the ten one-hot targets `is0` to `is9`.

    The last three tables end in a column of class names.
    """
    from sklearn import datasets

    name = path.removeprefix(BUNDLED)
    if name not in NAMES:
        raise InputError(
            f"there is no table {path}{nearest(name, NAMES) or '; use one of ' + ', '.join(NAMES)}"
        )
    if name == "diabetes":
        frame = datasets.load_diabetes(as_frame=True, scaled=False).frame
    elif name != "digits":
        table = getattr(datasets, f"load_{name.replace('-', '_')}")(as_frame=True)
        frame = table.data.assign(target=table.target_names[table.target])
    else:
        pixels, labels = datasets.load_digits(as_frame=True, return_X_y=True)
        frame = (pixels / 16).join(pd.get_dummies(labels, prefix="is", prefix_sep="", dtype=int))
    return frame.to_csv(index=False, lineterminator="\n").encode()
