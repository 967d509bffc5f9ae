import hashlib
import json
import signal
import subprocess

import polars as pl
import pytest
from conftest import COMMAND, flat_cases, invoke, run

import obligor


@pytest.fixture
def flat(tmp_path):
    flat_cases()[0].write_csv(tmp_path / "cases.csv")
    (tmp_path / "spec.toml").write_text('[cases]\nsource = "cases.csv"\nid = "id"\ntarget = "bad"\n')
    return tmp_path


def test_the_demo_and_what_follows_it(tmp_path, monkeypatch, clock):
    monkeypatch.chdir(tmp_path)
    clock.tick = 0.003
    demo = invoke("demo", "--applications", 2000, "--budget", "30s")
    assert demo.exit_code == 0 and "AUROC" in demo.stdout and "Trying" in demo.stderr
    folder = tmp_path / "obligor-demo"
    assert (
        run(
            "predict",
            "model",
            "--cases",
            "new_applications.csv",
            "--table",
            "payments=payments.csv",
            "--out",
            "s.parquet",
            cwd=folder,
        ).returncode
        == 0
    )
    assert pl.read_parquet(folder / "s.parquet")["probability"].to_list() == pytest.approx(
        pl.read_csv(folder / "scores.csv")["probability"].to_list()
    )
    assert run("features", "spec.toml", "--out", "f.csv.gz", "--describe", "d.csv", cwd=folder).returncode == 0
    described = pl.read_csv(folder / "d.csv")
    assert pl.read_csv(folder / "f.csv.gz").columns == ["application_id", *described["feature"]]
    assert described["description"].n_unique() == described.height
    judged = run(
        "evaluate",
        "model",
        "--cases",
        "applications.csv",
        "--against",
        "bureau_score",
        "--out",
        "e.xlsx",
        "--json",
        cwd=folder,
    )
    results = json.loads(judged.stdout)
    assert results["seen_cases"] == results["headline"]["cases"] == 1700 - results["waterfall"]["no champion score"]


def test_exported_cases_come_with_the_hashes_of_their_inputs(flat):
    assert run("fit", "spec.toml", "--work", 1, "--export-cases", "samples.csv", cwd=flat).returncode == 0
    digest = hashlib.sha256((flat / "cases.csv").read_bytes()).hexdigest()
    assert json.loads((flat / "samples.csv.inputs.json").read_text())[0]["SHA-256"] == digest
    assert pl.read_csv(flat / "samples.csv").columns == ["id", "sample", "fold", "label", "probability"]
    (flat / "cases.csv").rename(flat / "other.csv")  # Scoring must not need the training file.
    assert obligor.load(flat / "model").predict(flat / "other.csv").height == 1500


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit nothing.toml --out m", "cannot read the spec"),
        ("fit spec.toml --out m --budget 1s", "give at least --budget"),
        ("fit spec.toml --out cases.csv", "is a file"),
        ("features spec.toml --out f.parquett", "did you mean '.parquet'?"),
        ("predict . --cases cases.csv --out s.csv", "is not a model"),
    ],
)
def test_bad_input_exits_with_2_and_no_traceback(flat, arguments, message):
    result = run(*arguments.split(), cwd=flat)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr and "Traceback" not in result.stderr


def test_an_audit_stop_exits_with_3(flat):
    flat_cases()[0].with_columns(leak=pl.col("bad")).write_csv(flat / "cases.csv")
    audited, fitted = run("audit", "spec.toml", "--json", cwd=flat), run("fit", "spec.toml", "--out", "m", cwd=flat)
    assert (audited.returncode, fitted.returncode, (flat / "m").exists()) == (3, 3, False)
    assert (
        json.loads(audited.stdout)["findings"][0].items()
        >= {"kind": "gives_outcome", "severity": "stop", "table": "cases", "column": "leak"}.items()
    )


def interrupted(folder, sent):
    command = [COMMAND, "fit", "spec.toml", "--out", "model", "--work", "15x9"]
    # A test run in the background inherits SIGINT as ignored.
    with subprocess.Popen(
        command,
        cwd=folder,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as fit:
        next(line for line in fit.stderr if "candidate 4" in line)
        fit.send_signal(sent)
        fit.communicate()
    return fit.returncode


def test_ctrl_c_keeps_the_best_model_and_a_kill_leaves_it_intact(flat):
    assert interrupted(flat, signal.SIGINT) == 0
    kept = obligor.load(flat / "model")
    assert kept.summary["headline"]["auroc"] > 0.7
    assert interrupted(flat, signal.SIGKILL) != 0
    assert obligor.load(flat / "model").predict(flat / "cases.csv").equals(kept.predict(flat / "cases.csv"))
