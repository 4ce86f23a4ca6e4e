import numpy as np
import pytest
from matplotlib.image import imread

from fl.plots.saving import save_png
from fl.plots.style import label, legend, panels


def figure_of(scale):
    figure, ((line, image),) = panels(1, 2, 2, 2)
    line.plot(scale * np.arange(4), label="line")
    label(line, "A title", "x", "y")
    figure.colorbar(image.imshow(scale * np.eye(3)), cax=image.inset_axes((1.05, 0, 0.05, 1)))
    label(image, "A title that reaches the bar")
    legend(figure)
    return figure


@pytest.mark.parametrize("scale", [1, 1e-9])
def test_the_pixels_are_those_of_savefig_even_where_a_factor_lifts_the_title(scale, tmp_path):
    save_png(figure_of(scale), tmp_path / "ours.png")
    figure_of(scale).savefig(tmp_path / "theirs.png")
    np.testing.assert_array_equal(imread(tmp_path / "ours.png"), imread(tmp_path / "theirs.png"))
