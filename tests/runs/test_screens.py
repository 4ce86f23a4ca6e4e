"""MLflow's screens in Chromium, for a local store and for a tracking server, both on loopback.

Each test leaves its screenshots in its temporary folder, which pytest's --basetemp sets.
"""

import contextlib
import io
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect, sync_playwright

import fl
from fl.cli import main

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="chromium is not on the PATH")]
OFFLINE = [
    *(f"--disable-{name}" for name in ("gpu", "quic", "background-networking", "component-update", "sync")),
    "--no-first-run",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
PATIENCE = 120_000
DATA = {"data.teacher": "matern32", "data.n_train": 9, "data.n_test": 5}
ODD = "*[a](b)* <i>:x:"
FITS = {
    "exact": {"model.kind": "gp", "model.kernel": "matern32"},
    ODD: {"model.kind": "rff", "model.width": 4},
    "short": {"model.width": 4, "inference.chains": 2, "inference.warmup": 12, "inference.draws": 12},
}
SWEEP = """
title = "Widths"
replicates = 2
base = { model.kind = "rff", data.n_train = 9, data.n_test = 5 }
grid = { "model.width" = [4, 5] }
"""


def printed(*args):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        main([*map(str, args)])
    return output.getvalue()


@contextlib.contextmanager
def running(*command, **options):
    with subprocess.Popen([sys.executable, *map(str, command)], text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def start_server(stack, folder):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = ["-m", "mlflow", "server", "--host", "127.0.0.1", "--port", port, "--workers", 1]
    quiet = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    server = stack.enter_context(running(*command, cwd=folder, env=quiet))
    while True:
        with contextlib.suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
            return f"http://127.0.0.1:{port}"
        assert server.poll() is None
        time.sleep(0.2)


@pytest.fixture(scope="module", params=["local", "server"])
def site(request, empty_store, tmp_path_factory):
    """Three fits, their comparison and a sweep, behind the link that `fl ui` prints."""
    store = tmp_path_factory.mktemp(request.param) / "exp [v2]"
    with contextlib.ExitStack() as stack:
        if request.param == "server":
            address = start_server(stack, store.parent)
            stack.enter_context(pytest.MonkeyPatch.context()).setenv("MLFLOW_TRACKING_URI", address)
        else:
            shutil.copytree(empty_store, store)
        fits = {name: fl.run(DATA | own, name=name, store=store) for name, own in FITS.items()}
        (store.parent / "widths.toml").write_text(SWEEP)
        study = fl.sweep(store.parent / "widths.toml", store=store, workers=0, progress=False)
        if request.param == "server":
            line = printed("ui", "--store", store)
        else:
            command = ["-c", "from fl.cli import main; main()", "ui", "--store", store, "--port", 0]
            ui = running(*command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE)
            line = stack.enter_context(ui).stdout.readline()
        comparison = re.search(r"http://\S+", printed("compare", *FITS, "--store", store))[0]
        printed("report", "--store", store, "--output", report := store.parent / "report.html")
        yield SimpleNamespace(
            link=line.split()[-1], fits=fits, comparison=comparison, study=study, report=report
        )


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM, args=OFFLINE)


@pytest.fixture(params=[1280, 1920])
def page(request, browser):
    """That of a user who has closed MLflow's Assistant panel, which opens on a first visit."""
    with browser.new_context(viewport={"width": request.param, "height": request.param * 5 // 8}) as context:
        context.set_default_timeout(PATIENCE)
        context.add_init_script(
            "localStorage.setItem('mlflow.assistant.fab.autoOpenedOnFirstLoad_v1', 'true')"
        )
        yield context.new_page()


def link(page, name):
    return page.get_by_role("link", name=name, exact=True)


def row(page, run_id):
    """The table keeps a row in two parts, of which the left is pinned."""
    return page.locator(f'.ag-row[row-id="{run_id}"]')


def cell(page, run_id, column):
    return row(page, run_id).locator(f'[col-id*="`{column}`"]')


def description(page):
    return page.get_by_test_id("note-editor-preview-content")


def follow(page, name):
    """MLflow opens a description's link in a new tab. Going there in this one saves loading it all again."""
    target = link(description(page), name)
    target.click(trial=True)
    page.goto(target.evaluate("link => link.href"))


def expect_training_view(page):
    expect(link(page, "Model registry")).to_be_visible()


def pictures(page, name, count):
    """The boxes of these images, once they have loaded."""
    images = page.locator(f'img[alt$="{name}"]')
    expect(images).to_have_count(count)
    for image in images.all():
        expect(image).not_to_have_js_property("naturalWidth", 0)
    images.first.scroll_into_view_if_needed()
    return [image.bounding_box() for image in images.all()]


def test_the_table_tells_fits_apart_and_compare_shows_their_grams(site, page, tmp_path):
    page.goto(site.link)
    for name, expected in {"exact": ("true", "exact", "gp"), "short": ("false", "hmc", "bnn")}.items():
        fit = site.fits[name]
        for column, text in zip(("converged", "inference.method", "model.kind"), expected, strict=True):
            expect(cell(page, fit.run_id, column)).to_have_text(text)
        score = cell(page, fit.run_id, "y/log_lik")
        expect(score).to_be_in_viewport(ratio=0.99)
        assert float(score.inner_text()) == pytest.approx(fit.metrics["y/log_lik"])
    wide = page.viewport_size["width"] > 1900
    if wide:
        expect(cell(page, fit.run_id, "Dataset")).to_contain_text("matern32 teacher")
    expect_training_view(page)
    page.screenshot(path=tmp_path / "table.png")

    # In a narrow window, MLflow leaves its list of files a sliver for two runs, and nothing for three.
    ticked = [*site.fits.values()][: 3 if wide else 2]
    for fit in ticked:
        row(page, fit.run_id).get_by_role("checkbox", name="Press Space").first.click()
    page.get_by_role("button", name="Compare", exact=True).click()
    expect(page.get_by_text("fl.config_hash")).to_be_attached()
    assert "fl.request" not in page.inner_text("body")
    page.get_by_text("gram.png").click()
    boxes = pictures(page, "gram.png", len(ticked))
    page.screenshot(path=tmp_path / "compare.png")
    assert len({box["y"] for box in boxes}) == 1 and min(box["width"] for box in boxes) > 300
    assert boxes[-1]["x"] + boxes[-1]["width"] <= page.viewport_size["width"]


def test_a_comparison_leads_to_its_figure_its_fits_and_their_figures(site, page, tmp_path):
    page.goto(site.comparison)
    expect(description(page)).to_contain_text(f"how far {ODD}, short are from the reference, exact.")
    expect_training_view(page)
    page.screenshot(path=tmp_path / "comparison.png")
    with page.expect_popup() as opened:
        link(description(page), "The figure").click()
    pictures(opened.value, "comparison.png", 1)
    opened.value.screenshot(path=tmp_path / "figure.png")
    opened.value.close()
    follow(page, "Open them in Compare")
    expect(page.get_by_text("Comparing 3 Runs")).to_be_visible()

    page.goto(site.comparison)
    follow(page, "short")
    expect(description(page)).to_contain_text("Model bnn (width 4, cos), method hmc, on 9 rows")
    expect(description(page).locator("strong").first).to_contain_text("Not converged (R-hat")
    expect(description(page).locator("strong").first).to_be_in_viewport(ratio=1)
    expect_training_view(page)
    page.screenshot(path=tmp_path / "fit.png")
    fit = page.url
    follow(page, "Gram")
    pictures(page, "gram.png", 1)

    page.goto(fit)
    page.get_by_role("button", name="Expand description").click()
    page.screenshot(path=tmp_path / "unfolded.png")
    follow(page, "traces")
    pictures(page, "traces.png", 1)
    page.goto(fit)
    page.get_by_role("button", name="Expand description").click()
    follow(page, "runs on the same data")
    expect(page.get_by_text("4 matching runs")).to_be_visible()


def test_a_sweep_is_one_row_that_unfolds_and_its_report_leads_back_to_it(site, page, tmp_path):
    sweep, cells = site.study.run_id, site.study.frame["run_id"]
    page.goto(site.link)
    expect(row(page, sweep).first).to_be_visible()
    assert not any(row(page, run_id).count() for run_id in cells)
    cell(page, sweep, "Run Name").get_by_role("button").first.click()
    for run_id in cells:
        expect(cell(page, run_id, "model.kind")).to_have_text("rff")
    page.screenshot(path=tmp_path / "unfolded.png")
    row(page, cells[0]).get_by_role("link").first.click()
    expect(description(page)).to_contain_text(f"fl figures {cells[0]} draws its figures.")
    page.screenshot(path=tmp_path / "cell.png")

    page.goto(site.report.as_uri())
    link(page, "Tables and figures in MLflow").click()
    expect(page.get_by_text("cells.csv")).to_be_visible()
    assert page.url.startswith(site.link.partition("#")[0]) and sweep in page.url
    expect_training_view(page)
    page.get_by_role("tab", name="Overview").click()
    expect(description(page)).to_contain_text("Widths")
    page.screenshot(path=tmp_path / "sweep.png")
