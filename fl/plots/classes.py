"""A classifier's figures: its probabilities along one input, its reliability, and its confusion matrix."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import betaincinv, expit, softmax

from fl.data.dataset import Dataset
from fl.data.labels import class_of
from fl.inference import Posterior, Prediction
from fl.inference.classified import Classified, class_probabilities
from fl.inference.predictives import ClassPrediction
from fl.metrics.classes import teacher_chances
from fl.metrics.predictive import predict
from fl.plots.fit import BAND_DRAWS, MOST_POINTS, curve_grid
from fl.plots.style import (
    BLUE,
    INK,
    LINES,
    NORMAL,
    PALETTE,
    SMALL,
    label,
    legend,
    panels,
    plain,
    spaced,
)

MOST_NAMED, MOST_COUNTED = 30, 15
"""A confusion matrix names at most so many classes, and prints its counts for at most so many."""
CHOOSING_DRAWS = 16
"""With several inputs, so many draws choose the one that is shown."""


def class_names(dataset: Dataset) -> tuple[str, ...]:
    return dataset.classes or ("0", "1")


def reliability_figure(classified: Classified, which: str) -> Figure:
    """Each bin's accuracy has Jeffreys's 95% interval."""
    bins, scores = classified.bins(), classified.scores()
    right, start = bins.accuracy * bins.counts, np.floor(10 / classified.chances.shape[1]) / 10
    low, high = (betaincinv(right + 0.5, bins.counts - right + 0.5, level) for level in (0.025, 0.975))
    figure, axes = panels(2, 1, 4.4, 2.4, height_ratios=(3.5, 1), sharex=True)
    above, below = axes[:, 0]
    above.axline((1, 1), slope=1, color=INK, linewidth=0.8, label="calibrated")
    ends = np.minimum(low, bins.accuracy), np.maximum(high, bins.accuracy)
    above.vlines(bins.confidence, *ends, color=BLUE, alpha=0.4, linewidth=1.5, label="95% interval")
    above.plot(bins.confidence, bins.accuracy, "o", color=BLUE, ms=5, label=f"{which} rows")
    above.set(xlim=(start - 0.02, 1.02), ylim=(-0.03, 1.03))
    label(above, f"Calibration error {scores['y/calibration_error']:.3f}", y="share predicted correctly")
    centres = (np.ceil(10 * bins.confidence - 1e-9) - 0.5) / 10
    below.bar(centres, bins.counts, 0.09, color=BLUE, alpha=0.4)
    label(below, x="probability of the likeliest class", y="rows")
    figure.align_ylabels()
    legend(figure)
    return figure


def confusion_figure(classified: Classified, names: Sequence[str], which: str) -> Figure:
    """The shade is a cell's share of its observed class."""
    counts, size = classified.confusion(), float(np.clip(2.8 + 0.3 * len(names), 3.8, 7.5))
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    figure, axes = panels(1, 1, size + 0.3, size)
    ax, shown = axes[0, 0], spaced(len(names), MOST_NAMED)
    ax.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    places, texts = np.arange(len(names))[shown], [plain(name, 18) for name in names[shown]]
    slanted = sum(map(len, texts)) > 6 * size
    ax.set_xticks(places, texts, rotation=45 * slanted, ha="right" if slanted else "center")
    ax.set_yticks(places, texts)
    for (row, column), count in np.ndenumerate(counts if len(names) <= MOST_COUNTED else counts[:0]):
        colour = "white" if shares[row, column] > 0.55 else INK if count else "#aaaaaa"
        ax.text(column, row, f"{count:,}", ha="center", va="center", color=colour, fontsize=SMALL)
    ax.spines[:].set_visible(False)
    title = f"Accuracy {classified.correct.mean():.3f} on {counts.sum():,} {which} rows"
    label(ax, title, x="likeliest class", y="observed class")
    return figure


def _band(prediction: Prediction) -> np.ndarray | None:
    """The central 95% of each class's probability, (2, points, classes), of draws under a known link."""
    if not isinstance(prediction, ClassPrediction) or len(prediction.weights) == 1:
        return None
    if not prediction.exclusive:
        logits = np.array([prediction.quantile(level, noisy=False) for level in (0.025, 0.975)])
        return expit(np.concatenate([-logits[::-1], logits], axis=2))
    rng = np.random.default_rng(0)
    picks = rng.choice(len(prediction.weights), 2 * BAND_DRAWS, p=prediction.weights)
    white = rng.normal(size=(len(picks), 1, prediction.means.shape[2]))
    f = prediction.means[picks] + np.sqrt(prediction.variances[picks]) * white
    return np.quantile(softmax(f, axis=2), (0.025, 0.975), axis=0)


def _line(posterior: Posterior, dataset: Dataset) -> tuple[int, np.ndarray]:
    """The input along which f changes most, and points along it with the others at their medians."""
    rows = dataset.x_train if len(dataset.x_train) else dataset.probes
    centre, dim = np.median(rows, axis=0), rows.shape[1]
    if dim == 1:
        return 0, curve_grid(dataset)
    ends = np.quantile(rows, np.linspace(0.05, 0.95, 3), axis=0)
    points = np.where(np.eye(dim, dtype=bool)[None], ends[:, None], centre[None, None])
    f = posterior.thin(CHOOSING_DRAWS).predict(points.reshape(-1, dim)).mean.reshape(len(ends), dim, -1)
    axis = int(f.var(0).sum(1).argmax())
    at = np.tile(centre, (128, 1))
    at[:, axis] = np.linspace(rows[:, axis].min(), rows[:, axis].max(), len(at))
    return axis, at


def _teacher(ax: Axes, dataset: Dataset, shown: Sequence[int]) -> None:
    if (truth := dataset.truth) is None or len(dataset.inputs) > 1:
        return
    x, f = np.vstack([dataset.probes, dataset.x_test]), np.vstack([truth.f_probes, truth.f_test])
    order = np.argsort(x[:, 0])
    if (true := teacher_chances(dataset, f[order])) is not None:
        ax.plot(dataset.x_units.to_user(x[order]), true[:, shown], **LINES["teacher"])[0].set_label("teacher")


def probability_figure(posterior: Posterior, dataset: Dataset) -> Figure | None:
    """Under the curves, a row of ticks for each class marks its training rows."""
    names = class_names(dataset)
    if dataset.image:
        return None
    axis, at = _line(posterior, dataset)
    prediction = predict(posterior.thin(BAND_DRAWS), dataset, at)
    if (chances := class_probabilities(prediction, len(dataset.classes))) is None:
        return None
    drawn = np.sort(np.argsort(-chances.max(0), kind="stable")[: len(PALETTE)]).tolist()
    shown = [1] if len(names) == 2 else drawn
    figure, axes = panels(2, 1, 6.5, 2.1, height_ratios=(4, 0.25 * len(drawn) + 0.2), sharex=True)
    (above, below), x, ends = axes[:, 0], dataset.x_units.to_user(at)[:, axis], _band(prediction)
    rows = spaced(len(dataset.x_train), MOST_POINTS)
    seen, observed = dataset.x_units.to_user(dataset.x_train[rows])[:, axis], class_of(dataset.y_train[rows])
    for place, (each, colour) in enumerate(
        zip(drawn[::-1] if len(names) == 2 else drawn, PALETTE, strict=False)
    ):
        own = seen[observed == each]
        below.plot(own, np.full(len(own), -place), "|", color=colour, ms=6, mew=0.7)
        if each in shown:
            above.plot(x, chances[:, each], color=colour, linewidth=1.9, label=f"p({plain(names[each], 24)})")
            if ends is not None:
                above.fill_between(x, *ends[..., each], color=colour, alpha=0.18, linewidth=0)
    _teacher(above, dataset, shown)
    above.set_ylim(-0.03, 1.03)
    above.margins(x=0)
    order = drawn[::-1] if len(names) == 2 else drawn
    below.set_yticks(-np.arange(len(drawn)), [plain(names[each], 14) for each in order])
    below.set_ylim(0.4 - len(drawn), 0.6)
    others = "With the other inputs at their medians" * (len(dataset.inputs) > 1)
    label(above, others, y="probability" + ", with 95% band" * (ends is not None))
    label(below, x=plain(dataset.inputs[axis]))
    if len(drawn) < len(names):
        figure.suptitle(f"The likeliest {len(drawn)} of {len(names)} classes", fontsize=NORMAL)
    legend(figure, columns=4)
    return figure


def class_figures(posterior: Posterior, dataset: Dataset, prediction: Prediction) -> dict[str, Figure | None]:
    """None at all unless the run classifies. `prediction` is at the test rows."""
    if not (dataset.classes or isinstance(prediction, ClassPrediction)):
        return {}
    which, y = "test", dataset.y_test
    if not len(y):
        rows = spaced(len(dataset.x_train), MOST_POINTS)
        which, y = "training", dataset.y_train[rows]
        prediction = predict(posterior.thin(BAND_DRAWS), dataset, dataset.x_train[rows])
    if not len(y) or (classified := Classified.of(prediction, y, len(dataset.classes))) is None:
        return {}
    return {
        "fit": probability_figure(posterior, dataset),
        "reliability": reliability_figure(classified, which),
        "confusion": confusion_figure(classified, class_names(dataset), which),
    }
