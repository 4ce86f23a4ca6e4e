"""Sample the posteriors of many data sets at once, which is what fills an accelerator."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

import jax
import numpy as np

from fl.errors import InputError
from fl.inference.chains import advance_together
from fl.inference.collapsed.hmc import HMC
from fl.inference.collapsed.iteration import step
from fl.inference.guards import checked
from fl.inference.loop import absorbed
from fl.inference.method import Method, Progress
from fl.inference.posterior import Posterior


def _program(method: HMC, progress: Progress) -> Hashable:
    """Equal for runs whose next steps can be one program."""
    leaves, structure = jax.tree.flatten(method.chains_of(progress))
    return structure, tuple(map(np.shape, leaves)), progress.step, method.float32


def fit_together(methods: Sequence[Method]) -> list[Posterior]:
    """`fit` for each of several `hmc` methods. Those whose models and data have one shape are batched.

    Each keeps its own seed and takes its own decisions, so it samples as it would alone.
    """
    samplers = [method for method in methods if isinstance(method, HMC)]
    if len(samplers) < len(methods):
        raise InputError("only `method=HMC()` can fit several data sets together")
    runs = {sampler: sampler.init() for sampler in samplers}
    while unfinished := [sampler for sampler, run in runs.items() if run.step < sampler.plan(run).total]:
        groups = defaultdict(list)
        for sampler in unfinished:
            groups[_program(sampler, runs[sampler])].append(sampler)
        for group in groups.values():
            start = runs[group[0]].step
            count = min(sampler.plan(runs[sampler]).stop for sampler in group) - start
            problems = [sampler.chains_of(runs[sampler]) for sampler in group]
            results = advance_together(step, problems, start, count, group[0].float32)
            for sampler, (state, records) in zip(group, results, strict=True):
                records = sampler.monitored(records, start, count)
                runs[sampler] = absorbed(sampler, runs[sampler], state, records, count)
    return [checked(sampler.finish(runs[sampler])) for sampler in samplers]
