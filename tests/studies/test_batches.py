"""Cells that are sampled as one batch are the cells that would have run alone."""

import shutil
from collections import Counter
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import fl
from fl.accelerator import on_cpu
from fl.inference.collapsed import batch
from fl.inference.collapsed.hmc import HMC
from fl.runs.store import Store
from fl.studies import sweep
from fl.studies.execution import cluster, queue
from fl.studies.execution.queue import Queue
from fl.studies.reporting import summary

BASE = {
    "model": {"kind": "rff", "width": 4, "learn": "variance"},
    "data": {"n_train": 9, "n_test": 5},
    "inference": {"chains": 2, "warmup": 12, "draws": 12},
}
SOURCE = {"base": BASE, "grid": {"model.noise": [0.2, 0.4]}}


class Cell(NamedTuple):
    key: str
    shape: str = "x"
    batches: bool = True
    seconds: float = 1


@pytest.fixture
def sizes(monkeypatch):
    """Sweeps batch their cells. This lists the first step and the number of problems of each call."""
    calls, advance = [], batch.advance_together

    def counted(step, problems, start, *rest):
        calls.append((start, len(problems)))
        return advance(step, problems, start, *rest)

    monkeypatch.setattr(summary, "_write_figures", lambda *_: [])
    monkeypatch.setattr(sweep, "batched", lambda: True)
    monkeypatch.setattr(batch, "advance_together", counted)
    return calls


def numbers(frame):
    return frame.drop(columns=["run_id", "seconds", *frame.filter(like="cost/")])


def test_an_interrupted_batch_goes_on_with_a_new_cell_and_equals_the_cells_run_alone(
    store, empty_store, tmp_path, sizes, monkeypatch
):
    advance = batch.advance_together

    def interrupted(step, problems, start, *rest):
        if start == 12:
            raise KeyboardInterrupt
        return advance(step, problems, start, *rest)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(batch, "advance_together", interrupted)
        fl.sweep(SOURCE, store=store)
    assert Counter(run.info.status for run in Store(store).search()) == {"SCHEDULED": 2}

    sizes.clear()
    larger = SOURCE | {"grid": {"model.noise": [0.2, 0.4, 0.6]}}
    with monkeypatch.context() as patch:
        patch.setattr(HMC, "sample", lambda *_: pytest.fail("a cell was sampled alone"))
        together = fl.sweep(larger, store=store)
    # The new cell catches up, and then all three are one batch.
    assert {(start >= 12, size) for start, size in sizes} == {(False, 1), (True, 3)}
    assert Counter(run.info.status for run in Store(store).search()) == {"FINISHED": 3}

    monkeypatch.setattr(sweep, "batched", lambda: False)
    alone = fl.sweep(larger, store=shutil.copytree(empty_store, tmp_path / "alone"))
    rounding = 0 if on_cpu() else 1e-8  # A GPU's batch has other kernels than a lone run.
    pd.testing.assert_frame_equal(
        numbers(together.frame), numbers(alone.frame), check_exact=not rounding, rtol=rounding
    )
    assert (together.frame["cost/cpu_seconds"] > 0).all()
    runs = [study.store.client.get_run(study.frame["run_id"][0]) for study in (together, alone)]
    assert runs[0].data.params == runs[1].data.params
    assert runs[0].data.tags.keys() == runs[1].data.tags.keys()
    curves = [
        [(point.step, point.value) for point in client.get_metric_history(run_id, "trace/log_evidence")]
        for client, run_id in ((study.store.client, study.frame["run_id"][0]) for study in (together, alone))
    ]
    assert curves[0]
    np.testing.assert_allclose(sorted(curves[0]), sorted(curves[1]), rtol=rounding, equal_nan=False)


def test_the_cells_of_a_batch_that_fails_finish_alone(store, sizes, monkeypatch, capsys):
    monkeypatch.setattr(batch, "advance_together", lambda *_: 1 / 0)
    assert fl.sweep(SOURCE, store=store).ran == 2
    assert "each goes on alone: division by zero" in capsys.readouterr().err
    assert len(list(Store(store).search())) == 2


def test_batches_are_even_and_leave_other_workers_their_share(monkeypatch):
    monkeypatch.setattr(queue, "LARGEST_BATCH", 4)
    waiting = Queue([Cell(str(number)) for number in range(9)] + [Cell("closed form", "y", False, 0)])
    first = waiting.take_batch("a")
    assert [cell.key for cell in first] == list("012")
    waiting.return_batch("a", first)
    assert [(waiting.take_batch("a"), waiting.take("a")) for _ in first] == [([], cell) for cell in first]
    assert len(waiting.take_batch("a", workers=4)) == 2
    assert waiting.take_batch("b") == [] and waiting.take("b").key == "closed form"


@pytest.mark.parametrize("outcome", ["sampled", "declined", "raised"])
def test_on_a_cluster_each_cell_ends_once_whatever_becomes_of_its_batch(outcome, tmp_path, monkeypatch):
    log = tmp_path / "batches"

    def together(tasks, place):
        with log.open("a") as file:
            print(*(task.key for task in tasks), sep="", file=file)
        return 1 / 0 if outcome == "raised" else outcome == "sampled"

    monkeypatch.setattr(queue, "LARGEST_BATCH", 2)
    monkeypatch.setattr(cluster, "_batch_on_a_worker", together)
    monkeypatch.setattr(cluster, "_on_a_worker", lambda task, place: None)
    options = {"protocol": "tcp", "host": cluster.HOST, "dashboard_address": f"{cluster.HOST}:0"}
    options |= {"worker_dashboard_address": f"{cluster.HOST}:0", "scheduler_kwargs": {"dashboard": False}}
    with (
        LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **options) as local,
        Client(local) as client,
    ):
        ended = list(cluster.dispatch(client, [*map(Cell, "abcd")], None))
    assert ended == [(Cell(key), None) for key in "abcd"]
    assert log.read_text().split() == (["ab"] if outcome == "declined" else ["ab", "cd"])


FILE = """
replicates = 3
[base]
model = { kind = "rff", width = 4, learn = ["variance"] }
data = { n_train = 9, n_test = 5 }
inference = { chains = 2, warmup = 12, draws = 12 }
"""


@pytest.mark.slow
def test_a_worker_with_virtual_devices_batches_its_cells(store, empty_store, tmp_path, monkeypatch):
    monkeypatch.setattr(summary, "_write_figures", lambda *_: [])
    (file := tmp_path / "mine.toml").write_text(FILE)
    alone = fl.sweep(file, store=shutil.copytree(empty_store, tmp_path / "alone"))
    # Only the worker, which starts JAX after this, has the devices.
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "3")
    together = fl.sweep(file, store=store, workers=1)
    # R-hat ranks the distances from the median, and rounding decides the tie between the middle two.
    frames = (numbers(study.frame).filter(regex="^(?!mcmc/rhat)") for study in (together, alone))
    pd.testing.assert_frame_equal(*frames, rtol=1e-7)
    infos = [run.info for run in Store(store).search()]
    assert len(infos) == 3 and max(info.start_time for info in infos) < min(info.end_time for info in infos)
