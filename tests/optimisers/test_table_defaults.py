"""The defaults on a table."""

import numpy as np
import pytest

from fl.cli.parsing import Shared, parse_with_settings
from fl.config import resolve_model
from fl.config.files import build_config
from fl.models import build_model


@pytest.mark.parametrize(
    ("flags", "dim", "shape"),
    [
        ("--data.file t.csv", 3, (3,)),
        ("--data.file t.csv --model.kind gp", 3, (3,)),
        ("--data.file t.csv --model.kind gp", 1, ()),
        ("--data.file t.csv", 1, ()),
        ("--data.file t.csv --model.no-ard", 3, ()),
        ("--data.file t.csv --model.lengthscale 2", 3, ()),
        ("--data.file t.csv --model.kind deep-kernel", 3, ()),
        ("--model.learn lengthscale", 3, ()),
        ("--model.learn lengthscale --model.ard", 3, (3,)),
    ],
)
def test_a_table_gets_a_lengthscale_per_input(flags, dim, shape):
    config = build_config(parse_with_settings(Shared, flags.split(), "fl")[1])
    model = build_model(resolve_model(config), dim, np.random.SeedSequence(0))
    assert model.hyperparameters()["lengthscale"].shape == shape
