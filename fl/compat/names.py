"""Where the modules and names of earlier releases are now."""

FUNCTIONS, MOVES = "fl.compat.functions", "fl.compat.moves"
COLLAPSED, SCHEDULE = "fl.inference.collapsed", "fl.inference.collapsed.schedule"

GROUPS = {
    "inference.mcmc": "diagnostics mixing nuts sampler weight_sampler",
    "inference.collapsed": "adaptation annealing hmc smc tempering moves moves.hamiltonian moves.proposals "
    "moves.redraws moves.rescale moves.span moves.swaps moves.target",
    "inference.sgmcmc": "cyclical sghmc sgld step_rule",
    "inference.optimise": "adam blocks curvature empirical_bayes ensemble flow_loss kernel_flow laplace "
    "lbfgs map mean_field mode objective optimiser outcome vi",
    "studies.planning": "design files plan selection spec",
    "studies.execution": "cells cluster estimate tasks",
    "studies.measures": "crossed crossed_fits estimators",
    "studies.analysis": "charts rankings results verdicts",
    "studies.reporting": "digest report summary wording",
}
"""The modules that have moved down into each folder, under their own names."""

MOVED = {
    f"fl.{group.partition('.')[0]}.{name}": f"fl.{group}.{name}"
    for group, names in GROUPS.items()
    for name in names.split()
} | {
    "fl.config.expression": "fl.expression",
    "fl.config.fields": "fl.options",
    "fl.config.table": "fl.data.table.options",
    "fl.inference.effort": SCHEDULE,
    "fl.inference.light": SCHEDULE,
    "fl.inference.together": f"{COLLAPSED}.batch",
    "fl.inference.moves.choices": f"{COLLAPSED}.moves.gibbs",
    "fl.inference.moves.leaps": f"{COLLAPSED}.moves.mode_jumps",
    "fl.inference.moves.outer": f"{COLLAPSED}.moves.tail_swaps",
}


def _in(home: str, names: str) -> dict[str, str]:
    return dict.fromkeys(names.split(), home)


def _method(module: str, cls: str, old_name: str = "") -> tuple[str, dict[str, str]]:
    return f"fl.inference.{module}", _in(f"fl.inference:{cls}", f"METHOD {old_name}")


RENAMED: dict[str, dict[str, str]] = {
    "fl.config.model": _in("fl.options", "usual_weight_scale"),
    "fl.config.names": _in("fl.options", "Activation"),
    "fl.config.teacher": _in("fl.options", "ROUGHEST"),
    "fl.data": _in(FUNCTIONS, "load_dataset teacher_kernel"),
    "fl.data.downstream": _in(FUNCTIONS, "load_downstream"),
    "fl.data.table": _in(f"{FUNCTIONS}:load_dataset", "load_table"),
    "fl.data.table.checks": {"doubts": "fl.data.table.checks:suspicions"},
    "fl.data.table.load": _in(f"{FUNCTIONS}:load_dataset", "load_table"),
    "fl.data.teacher": _in(FUNCTIONS, "inputs_at teacher_process")
    | {"load_teacher": f"{FUNCTIONS}:load_dataset", "named_teacher": f"{FUNCTIONS}:teacher_kernel"},
    "fl.data.torus": {
        "load_torus": f"{FUNCTIONS}:load_dataset",
        "torus_kernel": f"{FUNCTIONS}:teacher_kernel",
    },
    "fl.inference": _in(FUNCTIONS, "build_method chosen_method"),
    "fl.inference.effort": _in(MOVES, "Spending raised"),
    "fl.inference.light": {
        "PERIOD": f"{SCHEDULE}:SWAP_ONLY_PERIOD",
        "layer_width": f"{SCHEDULE}:swap_only_width",
    },
    "fl.inference.moves": _in(MOVES, "choose hamiltonian jump leap redraw rescale sweep"),
    "fl.inference.moves.choices": _in(MOVES, "choose"),
    "fl.inference.moves.hamiltonian": _in(MOVES, "hamiltonian")
    | {"swaps_do_the_travelling": f"{COLLAPSED}.moves.hamiltonian:uses_short_trajectory"},
    "fl.inference.moves.leaps": _in(MOVES, "leap"),
    "fl.inference.moves.outer": _in(MOVES, "swap_outer"),
    "fl.inference.moves.redraws": _in(MOVES, "redraw")
    | {"attention": f"{COLLAPSED}.moves.redraws:selection_weight"},
    "fl.inference.moves.rescale": _in(MOVES, "rescale"),
    "fl.inference.moves.swaps": _in(MOVES, "sweep"),
    "fl.models": _in(FUNCTIONS, "build_model"),
    "fl.models.flax_function": {"Module": "fl.models.flax_function:FlaxModule"},
    "fl.studies": {},
    "fl.studies.cells": _in("fl.studies.execution.lookup", "record_of"),
    "fl.studies.estimate": _in("fl.studies.execution.tasks", "seconds_left"),
    "fl.studies.measures": _in("fl.studies.measures.kinds", "measure LEARNED_PARTS PRIOR_POINTS"),
    **{
        f"fl.models.{kind}": _in("fl.compat.models", "build")
        for kind in ["average", "bnn", "cnn", "deep_kernel", "gp", "mixture", "mkl", "module", "rff", "torus"]
    },
    **dict(
        [
            _method("exact", "Exact"),
            _method("hmc", "HMC", "Collapsed"),
            _method("nuts", "NUTS", "Nuts"),
            _method("sgld", "SGLD", "Sgld"),
            _method("sghmc", "SGHMC", "Sghmc"),
            _method("smc", "SMC", "Sequential"),
            _method("map", "MAP", "Map"),
            _method("ensemble", "Ensemble"),
            _method("vi", "VI", "MeanField"),
            _method("laplace", "Laplace"),
            _method("empirical_bayes", "EmpiricalBayes"),
            _method("kernel_flow", "KernelFlow"),
        ]
    ),
}
"""For each module, the names that it no longer holds: `module`, or `module:name` if the name has changed."""
