import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import HealthCheck, settings
from typer.testing import CliRunner

import obligor
from obligor.cli.commands import app
from obligor.demo.lender import simulate
from obligor.report import Report
from obligor.search.planner import BudgetPlanner

settings.register_profile(
    "quick", derandomize=True, max_examples=25, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

# Test processes share the cores, where OpenMP's waiting threads would otherwise spin.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

COMMAND = str(Path(sys.executable).with_name("obligor"))


def run(*arguments, **options):
    return subprocess.run([COMMAND, *map(str, arguments)], capture_output=True, text=True, **options)


def invoke(*arguments):
    """The command in this process, which is quicker and lets a test replace the clock."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def missing(tool):
    """Skip a test for want of a program, except in CI, which installs them all."""
    assert not os.environ.get("CI"), f"CI must install {tool}"
    pytest.skip(f"needs {tool}")


def flat_cases(count=1500, seed=0):
    """Simulated cases with a known probability: risk rises with `a`, falls with `b`, and is higher for the
    colour red.
    """
    rng = np.random.default_rng(seed)
    a, b, noise = rng.normal(size=(3, count))
    colour = rng.choice(["red", "green", "blue"], count)
    truth = 1 / (1 + np.exp(2 - a + 0.7 * b - 0.8 * (colour == "red")))
    frame = pl.DataFrame(
        {"id": np.arange(count), "a": a, "b": b, "noise": noise, "colour": colour, "bad": rng.random(count) < truth}
    )
    return frame, truth


def flat_spec(frame, cases=None, **blocks):
    return {"cases": {"source": frame, "id": "id", "target": "bad"} | (cases or {})} | blocks


@pytest.fixture(scope="session", autouse=True)
def few_bags():
    """Fits in this process use as few folds and bags as a short budget gives. The command's own tests use them all."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(BudgetPlanner, "bags", lambda _, has_backtest_fit: 4 - has_backtest_fit)
        patch.setattr(BudgetPlanner, "folds", property(lambda planner: 4 if planner.bads < 150 else 2))
        yield


@pytest.fixture
def no_page(monkeypatch):
    """For tests that make many fits and read none of their pages."""
    monkeypatch.setattr(Report, "to_html", lambda _: "")


class Clock:
    """Time passes only when it is read, as learners do once a round. So it follows the work, and not the machine."""

    def __init__(self):
        self.seconds, self.tick = 0.0, 0.001

    def __call__(self):
        self.seconds += self.tick
        return self.seconds


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr("obligor.execution.budget.clock", replaced := Clock())
    monkeypatch.setattr("obligor.cli.commands.STARTED", 0.0)
    return replaced


@pytest.fixture(scope="session")
def lender_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lender")
    simulate(3000, seed=1).write(folder)
    return folder


@pytest.fixture(scope="session")
def lender_model(lender_folder):
    return obligor.fit(lender_folder / "spec.toml", lender_folder / "model", work=6)


@pytest.fixture(scope="session")
def browser():
    from selenium import webdriver

    binary, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (binary and driver):
        missing("chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = binary
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-background-networking",
        "--disable-component-update",
        "--window-size=1100,900",
    ]
    for flag in [*flags, *["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)]:
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        yield opened
