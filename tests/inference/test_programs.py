import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fl
from fl.inference import programs

REFITS = """
import sys, numpy as np, psutil, fl, fl.sklearn
x = np.random.default_rng(0).normal(size=(200, 1))
for rows in range(20, 20 + 5 * fl.inference.programs.MOST_PROBLEMS):
    if sys.argv[1] == "fit":
        fl.fit(fl.models.GP(), x[:rows], x[:rows]).predict(x[:rows])
    else:
        fl.sklearn.Regressor("gp", noise=0.1, learn=()).fit(x[:rows], x[:rows]).predict(x[:rows])
    print(len(open("/proc/self/maps").readlines()), psutil.Process().memory_info().rss / 2**20)
"""


def test_programs_are_dropped_only_for_a_new_shape(monkeypatch):
    cleared = []
    monkeypatch.setattr(programs, "_compiled", set())
    monkeypatch.setattr("jax.clear_caches", lambda: cleared.append(True))
    for rows in [*range(programs.MOST_PROBLEMS)] * 3:
        programs.make_room(np.zeros(rows))
    assert not cleared
    programs.make_room(np.zeros(1000))
    assert cleared == [True]


def test_predictions_of_any_length_share_a_few_programs():
    assert len({len(programs.padded(np.zeros((rows, 1)))) for rows in range(2049)}) == 41
    posterior, at = fl.fit(fl.models.GP(), [0.0], [1.0]), np.linspace(-1, 1, 10)
    np.testing.assert_array_equal(posterior.predict(at[:9]).sd_f, posterior.predict(at).sd_f[:9])


@pytest.mark.slow
@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="counts Linux's memory mappings")
@pytest.mark.parametrize("interface", ["fit", "regressor"])
def test_refitting_on_new_sizes_keeps_memory_level(interface):
    output = subprocess.run([sys.executable, "-c", REFITS, interface], capture_output=True, check=True).stdout
    rounds = np.loadtxt(output.splitlines()).reshape(5, programs.MOST_PROBLEMS, 2)
    first_growth, peaks = rounds[0, -1] - rounds[0, 0], rounds.max(1)
    # If nothing were freed, these three rounds would add three times the growth of the first.
    assert (peaks[4] - peaks[1] < 0.75 * first_growth).all()
