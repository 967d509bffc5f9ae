"""No command destroys a file, and a write that fails leaves nothing behind."""

import errno
import os
import resource
import shutil
import signal
import threading
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from conftest import flat_cases, flat_spec, invoke

import obligor
from obligor.execution import folders
from obligor.sources.writing import _WRITERS, writer_for

SPEC = """
[cases]
source = "loans.csv"
id = "id"
target = "bad"

[tables.notes]
source = "shards"
key = "id"
"""


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outputs")
    cases = flat_cases(400)[0]
    cases.write_csv(folder / "loans.csv")
    cases.write_csv(folder / "new.csv")
    cases.write_json(folder / "new.json")
    (folder / "shards").mkdir()
    for name in ("shards/1.csv", "shards/2.csv", "other.csv"):
        cases.select("id", size="a").write_csv(folder / name)
    (folder / "spec.toml").write_text(SPEC)
    return folder


@pytest.fixture
def here(prepared, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(prepared, tmp_path / "here"))
    obligor.fit("spec.toml", "model", work=1, learners=["logistic"])
    shutil.copytree("model", "champion")
    Path("link.csv").symlink_to("new.csv")
    Path("twin.csv").hardlink_to("new.csv")
    Path("twin.json").hardlink_to("model/manifest.json")
    Path("alias").symlink_to("model")
    Path("folder.csv").mkdir()
    return Path.cwd()


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


REFUSED = {
    "predict model --cases new.csv --out new.csv": "destroy the input",
    "predict model --cases new.csv --out shards/../new.csv": "destroy the input",
    "predict model --cases new.csv --out link.csv": "destroy the input",
    "predict model --cases link.csv --out twin.csv": "destroy the input",
    "predict model --cases new.csv --out loans.csv": "destroy the input",
    "predict model --cases new.csv --out shards/2.csv": "destroy the input",
    "predict model --cases new.csv --table notes=oth*.csv --out other.csv": "destroy the input",
    "predict model --cases new.csv --swap shards=other.csv --out other.csv": "destroy the input",
    "predict model --cases new.csv --peers other.csv --out other.csv": "destroy the input",
    "predict model --cases new.csv --out twin.json": "destroy the input",
    "predict model --cases new.csv --out shards/scores.csv": "read as a part of",
    "predict model --cases ne*.csv --out next.csv": "read as a part of",
    "predict model --cases new.csv --out alias/manifest.json": "belongs to the model",
    "predict model --cases new.csv --out champion/report.xlsx": "belongs to the model",
    "predict model --cases new.csv --out folder.csv": "is a folder",
    "predict model --cases new.csv --out new.csv/scores.csv": "Not a directory",
    f"predict model --cases new.csv --out {'x' * 300}.csv": "too long",
    "features spec.toml --out loans.csv": "destroy the input",
    "features spec.toml --out f.csv --describe shards/1.csv": "destroy the input",
    "features spec.toml --out f.csv --describe ./f.csv": "the same file",
    "features model --cases new.csv --out new.csv": "destroy the input",
    "fit spec.toml --out m --export-cases loans.csv": "destroy the input",
    "fit loans.csv --target bad --out m --export-cases loans.csv": "destroy the input",
    "fit spec.toml --out m --export-cases m/manifest.json": "needs this name",
    "fit spec.toml --out m.csv --export-cases m.csv": "needs this name",
    "fit spec.toml --out shards": "is not a model",
    "fit spec.toml --out /proc/model": "cannot write",
    "fit spec.toml --from model --recalibrate --out shards": "is not a model",
    "evaluate model --cases new.json --out new.json": "destroy the input",
    "evaluate model --cases new.csv --against champion --out champion/report.html": "belongs to the model",
    "evaluate model --cases new.csv --out report.pdf": "must end in",
    "monitor model --cases new.csv --out model/manifest.json": "belongs to the model",
    "scorecard model --out loans.csv": "destroy the input",
    "init . --out loans.csv": "is not a spec",
    "init . --out model/reasons.toml": "belongs to the model",
    "demo --out .": "holds other files",
}


def test_an_output_that_would_destroy_something_or_fail_is_refused_before_the_work(here):
    before = contents(here)
    for command, message in REFUSED.items():
        result = invoke(*command.split())
        assert result.exit_code == 2 and message in result.stderr, command
        assert "Reading the tables" not in result.stderr and "Scoring" not in result.stderr, command
        assert contents(here) == before, command
    result = invoke("serve", "model", "--cases", "new.csv", "--log", "link.csv", "--port", 48123)
    assert "destroy the input" in result.stderr and contents(here) == before


def test_python_refuses_the_same(here, monkeypatch):
    before, reports = (
        contents(here),
        [obligor.evaluate("model", "new.json"), obligor.monitor_model("model", "new.json")],
    )
    monkeypatch.chdir("shards")
    for report in reports:
        for path in ("../new.json", "../alias/report.html"):
            with pytest.raises(obligor.DataError, match="cannot write"):
                report.save(path)
    with pytest.raises(obligor.DataError, match="is not a spec"):
        obligor.init(here, "1.csv")
    assert contents(here) == before


def test_other_outputs_are_written_beside_inputs_into_a_model_and_through_links(here):
    Path("private.csv").write_text("old")
    Path("private.csv").chmod(0o600)
    Path("latest.csv").symlink_to("private.csv")
    for out in ("scores.csv", "scores.csv", "model/scores.csv", "new/deep/scores.csv", "latest.csv"):
        assert invoke("predict", "model", "--cases", "new.csv", "--out", out).exit_code == 0
        assert pl.read_csv(out).height == 400
    assert Path("latest.csv").is_symlink() and Path("private.csv").stat().st_mode & 0o777 == 0o600


@contextmanager
def files_limited_to(size):
    """Like a full disk, this lets a file be opened and then fails a later write."""
    handler, limits = signal.signal(signal.SIGXFSZ, signal.SIG_IGN), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.mark.parametrize("parts", [1, 3])
@pytest.mark.parametrize("ending", _WRITERS)
def test_a_write_that_fails_early_or_at_its_last_bytes_is_an_error_and_changes_nothing(ending, parts, tmp_path):
    frames = [pl.DataFrame({"score": np.random.default_rng(at).random(2000)}) for at in range(parts)]
    write = writer_for(path := tmp_path / f"scores{ending}")
    write(frames)
    before = contents(tmp_path)
    for size in (100, path.stat().st_size - 30):
        with pytest.raises(obligor.DataError, match=r"cannot write .*scores.*too large"), files_limited_to(size):
            write(frames)
        assert contents(tmp_path) == before


@pytest.fixture(scope="module")
def two_models():
    return [obligor.fit(flat_spec(flat_cases(400, seed)[0]), work=1, learners=["catboost"]) for seed in (0, 1)]


def test_a_save_that_fails_leaves_the_earlier_model_or_nothing(two_models, tmp_path):
    two_models[0].save(tmp_path / "model")
    before = contents(tmp_path)
    for name in ("model", "new/model"):
        with pytest.raises(obligor.ModelError, match="free some space"), files_limited_to(4000):
            two_models[1].save(tmp_path / name)
        assert contents(tmp_path) == before


def test_a_save_keeps_the_folder_itself_and_all_that_the_user_put_there(two_models, tmp_path):
    (tmp_path / "lost+found").mkdir()
    two_models[0].save(tmp_path)
    (tmp_path / "dangling").symlink_to("nowhere")
    os.mkfifo(tmp_path / "pipe")
    inode = tmp_path.stat().st_ino
    two_models[1].save(tmp_path)
    two_models[1].save(fresh := tmp_path / "lost+found")
    assert tmp_path.stat().st_ino == inode
    assert {*os.listdir(tmp_path)} == {*os.listdir(fresh), "dangling", "pipe", "lost+found"}  # noqa: PTH208


def test_a_save_that_stops_at_any_step_leaves_one_whole_model(two_models, tmp_path, monkeypatch):
    reports, replace = {model.hash: model.documents for model in two_models}, Path.replace
    for stop in range(100):
        two_models[0].save(tmp_path)
        steps = iter(range(stop))

        def stopping(source, target, steps=steps):
            if next(steps, None) is None:
                raise OSError(errno.EIO, "stopped")
            return replace(source, target)

        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", stopping)
            try:
                two_models[1].save(tmp_path)
                break
            except obligor.ModelError:
                left = obligor.load(tmp_path)
                assert left.documents.items() <= reports[left.hash].items()
    assert 3 < stop < 99 and obligor.load(tmp_path).hash == two_models[1].hash


@pytest.mark.parametrize("has_locks", [True, False])
def test_a_model_that_is_being_replaced_opens_as_the_old_or_the_new(two_models, tmp_path, monkeypatch, has_locks):
    if not has_locks:
        monkeypatch.setattr("fcntl.flock", lambda *_: None)
    two_models[0].save(tmp_path)
    writer = threading.Thread(target=lambda: [model.save(tmp_path) for model in two_models * 15])
    writer.start()
    reports = {model.hash: model.documents for model in two_models}
    while writer.is_alive():
        opened = obligor.load(tmp_path)
        assert opened.hash in reports and (opened.documents == reports[opened.hash] or not has_locks)
    assert not list(tmp_path.glob(f"{folders.DRAFT_PREFIX}*"))
