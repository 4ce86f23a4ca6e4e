"""Finite-width theories as metrics that a run or a sweep asks for, as in `fl.metrics.theory:first_order`.

Each gives the theory's values of the run's own metrics, under the same names, so a figure can show both.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from fl import finite_width
from fl.finite_width import Theory
from fl.finite_width.units import USUAL_NODES
from fl.metrics.distances import ratio
from fl.metrics.layers import Numbers, by_layer, mean_grams, target_rows
from fl.metrics.montecarlo import Batched
from fl.metrics.predictive import scores
from fl.metrics.unbiased import cka, effective_rank, limit_distances, noise


def _layer_numbers(theory: Theory, result: Any, layer: int, measured: Batched) -> Numbers:
    dataset, probes = result.dataset, result.dataset.probes
    gram = Batched.exact(theory.gram(probes, layer=layer))
    limit = theory.setting.limit(probes, probes, layer)
    shift = float(np.linalg.norm(measured.mean - limit))
    found = limit_distances(gram, limit) | {"effective_rank": effective_rank(gram)}
    found["miss"] = ratio(float(np.linalg.norm(measured.mean - gram.mean)), shift)
    if len(measured.weights) > 1:
        found["miss_mc"] = ratio(noise(measured) ** 0.5, shift)
    x, y = target_rows(dataset, len(theory.setting.widths))
    found["cka_target"] = cka(Batched.exact(theory.gram(x, layer=layer)), Batched.exact(y @ y.T))
    if dataset.truth is not None:
        found["cka_f"] = cka(gram, Batched.exact(dataset.truth.f_probes @ dataset.truth.f_probes.T))
    return found


def _numbers(function: Callable[..., Theory], result: Any, **options: int) -> Numbers:
    """`result` is a finished run. A number that is undefined is left out."""
    posterior, dataset = result.posterior, result.dataset
    theory = function(posterior.model, dataset.x_train, dataset.y_train, **options)
    layers = enumerate(mean_grams(posterior, dataset.probes))
    found = theory.metrics | by_layer([_layer_numbers(theory, result, *layer) for layer in layers])
    if len(dataset.x_test):
        units = dataset.y_units
        found |= scores(theory.predict(dataset.x_test).rescaled(units.shift, units.scale), dataset)
    return {name: value for name, value in found.items() if np.isfinite(value)}


def deep_linear(result: Any) -> Numbers:
    return _numbers(finite_width.deep_linear, result)


def first_order(result: Any, nodes: int = USUAL_NODES, seed: int = 0) -> Numbers:
    return _numbers(finite_width.first_order, result, nodes=nodes, seed=seed)


def self_consistent(result: Any, nodes: int = USUAL_NODES, seed: int = 0) -> Numbers:
    return _numbers(finite_width.self_consistent, result, nodes=nodes, seed=seed)


def kernel_rescaling(result: Any) -> Numbers:
    return _numbers(finite_width.kernel_rescaling, result)


def infinite_width(result: Any) -> Numbers:
    return _numbers(finite_width.infinite_width, result)
