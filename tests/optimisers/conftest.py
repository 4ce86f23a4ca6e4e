import pytest

from fl.config import Config, DataConfig, InferenceConfig, ModelConfig
from fl.experiment import prepare


@pytest.fixture(scope="session")
def build():
    """A method on 24 rows, from the options of the model, the data and the inference."""

    def method(name, model, data=None, **options):
        config = Config(
            model=ModelConfig(**model),
            data=DataConfig(**{"n_train": 24, "n_test": 8} | (data or {})),
            inference=InferenceConfig(method=name, **options),
        )
        return prepare(config).method

    return method
