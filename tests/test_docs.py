"""The manual's examples run, in a folder like the one that the demo leaves."""

import doctest
import html
import os
import re
import runpy
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest
from conftest import COMMAND, run
from sklearn.metrics import roc_auc_score

import obligor
from obligor.demo.lender import simulate
from obligor.engine.statistics import STATISTICS
from obligor.features.families import FAMILIES
from obligor.learners import LEARNERS
from obligor.search.selection import STEPS

ROOT = Path(__file__).parent.parent
PAGES = {path.name: path.read_text(encoding="utf-8") for path in sorted((ROOT / "docs").glob("*.md"))}
EXAMPLES = [
    pytest.param(language, code, id=f"{name}-{number}")
    for name, text in PAGES.items()
    for number, (language, code) in enumerate(re.findall(r"(?s)```(toml|sh|python)\n(.*?)```", text))
]


@pytest.fixture(scope="module")
def demo_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    obligor.fit(simulate(2000).write(folder, ending="csv"), folder / "model", work=1)
    return folder


@pytest.mark.parametrize(("language", "code"), EXAMPLES)
def test_an_example_runs(language, code, demo_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(demo_folder, tmp_path / "demo"))
    if language == "toml":
        model = obligor.fit(tomllib.loads(code), work=1)
        assert model.predict(None if "events" in code else "new_applications.csv")["probability"].is_between(0, 1).all()
    elif language == "python":
        exec(code, {})
    else:
        path = os.pathsep.join([str(Path(COMMAND).parent), os.environ["PATH"]])
        code = re.sub(r"(?m)^obligor fit (?!.*--work)", "obligor fit --work 1 ", code)  # So that no clock decides.
        subprocess.run(["bash", "-ec", code], check=True, env=os.environ | {"PATH": path})


PUBLIC = [getattr(obligor, name) for name in obligor.__all__]
JOBS = [each for each in PUBLIC if not (isinstance(each, type) and issubclass(each, Exception))]


@pytest.mark.parametrize("job", JOBS, ids=lambda job: job.__name__)
def test_a_public_name_has_an_example_that_runs(job, demo_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(demo_folder, tmp_path / "demo"))
    runner = doctest.DocTestRunner()
    results = [runner.run(test) for test in doctest.DocTestFinder().find(job, globs={"obligor": obligor})]
    assert ">>>" in job.__doc__ and not any(result.failed for result in results)


def test_the_readmes_spec_and_commands_run(demo_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(demo_folder, tmp_path / "demo"))
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    Path("spec.toml").write_text(re.findall(r"(?s)```toml\n(.*?)```", readme)[0])
    for line in re.findall(r"(?m)^obligor ((?:fit|predict) [^#\n]*)", readme):
        assert run(*line.split(), *["--work", "1"] * line.startswith("fit")).returncode == 0
    assert "reason_1" in Path("scores.csv").read_text()


def test_the_spec_reference_is_current():
    assert runpy.run_path(str(ROOT / "tools" / "spec_reference.py"))["page"]() == PAGES["spec.md"]


def test_the_manual_names_everything_that_a_spec_can_ask_for():
    manual = PAGES["features.md"] + PAGES["training.md"]
    assert [name for name in [*STATISTICS, *LEARNERS, *STEPS] if f"`{name}`" not in manual] == []
    for name, family in FAMILIES.items():
        assert f"| `{name}` | {'yes' if family.is_default else 'no'} | {family.about} |" in manual


def test_the_pandas_walkthrough_runs_and_its_results_display():
    made = runpy.run_path(str(ROOT / "examples" / "pandas_walkthrough.py"))
    independent = roc_auc_score(made["new"]["defaulted"], made["scores"]["probability"])
    assert made["report"].summary["headline"]["auroc"] == pytest.approx(independent)
    for shown in (made["model"], made["report"]):
        page = html.unescape(
            re.fullmatch(r'<iframe sandbox [^<>]*srcdoc="([^"<>]*)"[^<>]*></iframe>', shown._repr_html_())[1]
        )
        assert f"{shown.summary['headline']['auroc']:.3f}" in page
    assert made["audit"]._repr_html_().count("<tr>") == len(made["audit"].findings) + 1
