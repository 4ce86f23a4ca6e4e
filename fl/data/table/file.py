"""A table on disk as a source of rows."""

from dataclasses import field
from typing import Any

import pydantic

from fl.data.dataset import Dataset
from fl.data.idx import is_idx
from fl.data.labels import Labels
from fl.data.table.images import load_images
from fl.data.table.load import load_rows
from fl.data.table.options import TableOptions
from fl.options import section
from fl.seeds import Streams


@section
class TableFile(TableOptions):
    """A table to fit: delimited text, xlsx, Parquet, NPZ or IDX. Its columns are encoded and standardised.

    Parameters
    ----------
    file
        Its path, or a name such as `sklearn:diabetes`.
    target, inputs, ignore
        The columns to predict, to predict from, and to leave out. The target is the last unless named.
    test_file
        A table of test rows. Without one, a seeded tenth of the file is held out.
    labels
        `bernoulli` or `categorical` classifies a target of numbers. A target of text is always classified.
    errors
        The column of known noise sds for each target.

    Every other option of the manual's page on tables is a keyword too.

    Examples
    --------
    >>> fl.data.TableFile("sklearn:diabetes", test_fraction=0.25).load(seed=0).x_train.shape
    (332, 10)
    >>> fl.data.TableFile("sklearn:diabetes", target="bmi").load().targets
    ('bmi',)
    """

    file: str = field(kw_only=False)
    labels: Labels | None = None

    @pydantic.field_validator("target", "inputs", "ignore", "errors", "classes", mode="before")
    @classmethod
    def _one_or_several(cls, names: Any) -> Any:
        return (names,) if isinstance(names, str) else names

    def load(self, seed: int | Streams = 0, raw_targets: bool = False) -> Dataset:
        """The training and test rows. The seed decides which are held out.

        With `raw_targets`, only the inputs are standardised.
        """
        split = Streams.of(seed)("split")
        if is_idx(self.file):
            return load_images(self, split, self.labels)
        return load_rows(self, split, self.labels, raw_targets)
