"""Methods that turn a model and data into a `Posterior`. Nothing here knows of flags, disks or MLflow."""

from typing import TYPE_CHECKING

from fl.inference.binding import HOMES, method_class
from fl.inference.chains import advance_chains
from fl.inference.exact import Exact, prior
from fl.inference.guards import checked
from fl.inference.loop import Callback, Chunk, fit, run_method
from fl.inference.method import Method, Plan, Problem, Progress
from fl.inference.posterior import Draw, Posterior
from fl.inference.prediction import Prediction
from fl.inference.predictives import ClassPrediction
from fl.lazy import lazy_names

if TYPE_CHECKING:
    from fl.inference.collapsed.hmc import HMC
    from fl.inference.collapsed.smc import SMC
    from fl.inference.mcmc.mclmc import MCLMC
    from fl.inference.mcmc.nuts import NUTS
    from fl.inference.mcmc.sampler import Sampler
    from fl.inference.optimise.empirical_bayes import EmpiricalBayes
    from fl.inference.optimise.ensemble import Ensemble
    from fl.inference.optimise.kernel_flow import KernelFlow
    from fl.inference.optimise.laplace import Laplace
    from fl.inference.optimise.map import MAP
    from fl.inference.optimise.objective import Objective
    from fl.inference.optimise.optimiser import Optimiser
    from fl.inference.optimise.vi import VI
    from fl.inference.search.kernel_search import KernelSearch
    from fl.inference.sgmcmc.sghmc import SGHMC
    from fl.inference.sgmcmc.sgld import SGLD
    from fl.inference.training.methods import SGD, Adam
    from fl.inference.training.trainer import Trainer

__all__ = [
    "HMC",
    "MAP",
    "MCLMC",
    "NUTS",
    "SGD",
    "SGHMC",
    "SGLD",
    "SMC",
    "VI",
    "Adam",
    "Callback",
    "Chunk",
    "ClassPrediction",
    "Draw",
    "EmpiricalBayes",
    "Ensemble",
    "Exact",
    "KernelFlow",
    "KernelSearch",
    "Laplace",
    "Method",
    "Objective",
    "Optimiser",
    "Plan",
    "Posterior",
    "Prediction",
    "Problem",
    "Progress",
    "Sampler",
    "Trainer",
    "advance_chains",
    "checked",
    "fit",
    "method_class",
    "prior",
    "run_method",
]

# A closed form is spared the second that BlackJAX takes to load.
__getattr__ = lazy_names(
    __name__,
    dict(HOMES.values())
    | {
        "Sampler": "fl.inference.mcmc.sampler",
        "Optimiser": "fl.inference.optimise.optimiser",
        "Trainer": "fl.inference.training.trainer",
        "Objective": "fl.inference.optimise.objective",
    },
)
