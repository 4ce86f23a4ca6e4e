"""Functions of earlier releases that take a config where today's take objects."""

from typing import Any

import numpy as np

from fl.config import Config, DataConfig, InferenceConfig, ModelConfig
from fl.config.adapters.data import dataset_of, downstream_of, source_of, true_kernel_of
from fl.config.adapters.method import method_of
from fl.config.adapters.model import spec_of
from fl.config.user_code import Code, explained
from fl.data.dataset import Dataset
from fl.data.downstream import Downstream
from fl.data.function import Process
from fl.data.teacher import InputLaw
from fl.experiment import code_of
from fl.inference import Method, Problem
from fl.inference.binding import ready
from fl.kernels import Kernel
from fl.models import Model
from fl.models.spec import built


@explained()
def build_model(config: ModelConfig, dim: int, stream: np.random.SeedSequence, features: Any = None) -> Model:
    return built(spec_of(config, code_of(Config(model=config), features)), dim, stream)


@explained()
def chosen_method(problem: Problem, config: InferenceConfig, stream: np.random.SeedSequence) -> Method:
    return method_of(config, problem, stream, code_of(Config(inference=config)))


@explained()
def build_method(problem: Problem, config: InferenceConfig, stream: np.random.SeedSequence) -> Method:
    return ready(chosen_method(problem, config, stream))


@explained()
def load_dataset(config: Config) -> Dataset:
    return dataset_of(config, code_of(config))


@explained()
def teacher_kernel(config: Config) -> Kernel | None:
    return true_kernel_of(config, code_of(config))


@explained()
def load_downstream(config: Config, dataset: Dataset) -> Downstream:
    return downstream_of(config, dataset, code_of(config))


def teacher_process(config: Config) -> tuple[Process, float]:
    teacher: Any = source_of(config.data, Code())
    return teacher.process(config.streams)


def inputs_at(data: DataConfig, unit: np.ndarray) -> np.ndarray:
    return InputLaw.among(vars(data)).training(unit)
