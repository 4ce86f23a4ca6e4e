"""scikit-learn's digits as regression on one-hot targets: a convolutional network, a GP and a dense BNN.

python benchmarks/digits.py STORE [NAME…]
"""

import sys
from pathlib import Path

import fl

TARGETS = [f"is{digit}" for digit in range(10)]
SHARED = {"data.target": TARGETS, "data.standardize": False, "data.test_fraction": 2 / 3}
SHARED |= {"model.ard": False, "model.output_bias": True, "inference.starts": 1}
BNN = {"model.kind": "bnn", "model.activation": "relu", "inference.steps": 3000}
CNN = {"model.kind": "cnn", "model.activation": "relu", "model.width": 16, "inference.steps": 1000}
MAP = {"inference.method": "map"}
VI = {"inference.method": "vi", "inference.collapsed": True, "inference.draws": 100}
MODELS = {
    "gp": {"model.kind": "gp", "inference.method": "empirical-bayes"},
    "bnn-map": BNN | MAP,
    "bnn-vi": BNN | VI,
    "cnn-map": CNN | MAP,
    "cnn-vi": CNN | VI,
}


def main(folder: Path, names: list[str]) -> None:
    print("| model | misread | RMSE | log-likelihood | CPU s | converged |\n|---|---|---|---|---|---|")
    for name in names or MODELS:
        result = fl.run(SHARED | MODELS[name] | {"data.file": "sklearn:digits"}, name=name, store=folder)
        metrics, rows = result.metrics, result.dataset
        wrong = result.predict(rows.x_test).mean.argmax(1) != rows.y_test.argmax(1)
        print(
            f"| {name} | {wrong.sum()} of {len(wrong)} | {metrics['y/rmse']:.4f} | "
            f"{metrics['y/log_lik']:.2f} | {metrics['cost/cpu_seconds']:.0f} | "
            f"{result.posterior.converged} |",
            flush=True,
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
