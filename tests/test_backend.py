import os
import subprocess
import sys
from pathlib import Path

PROGRAM = """
import pathlib, sys, warnings
import jax, numpy as np
from fl.backend import cache_compilation

cache_compilation()
warnings.simplefilter("error")
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))

def came_from_the_cache():
    jax.clear_caches()
    events.clear()
    assert jax.jit(lambda x: 2 * x)(np.ones(3)).sum().item() == 6
    return "/jax/compilation_cache/cache_misses" not in events

assert not came_from_the_cache()
for kept in 0.5, 0:
    for entry in pathlib.Path(sys.argv[1]).glob("*-cache"):
        entry.write_bytes(entry.read_bytes()[: int(kept * entry.stat().st_size)])
    assert not came_from_the_cache() and came_from_the_cache()
"""


def test_a_cached_program_that_was_cut_short_is_replaced_without_a_warning(tmp_path):
    settings = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-c", PROGRAM, tmp_path]
    done = subprocess.run(
        command, cwd=Path(__file__).parents[1], env=settings, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
