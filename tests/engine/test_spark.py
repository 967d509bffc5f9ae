"""A real cluster on loopback, with two executor processes."""

import os
import shutil
import subprocess

import polars as pl
import psutil
import pytest
from conftest import missing
from test_partitions import LENDER, own_scratch, same  # noqa: F401

import obligor
from obligor.execution.spark import SparkWorkers, start_session

MEMORY = "20MB"  # A few partitions for each table.


@pytest.fixture(scope="module")
def spark():
    # macOS has a `java` that only says that there is none.
    if not shutil.which("java") or subprocess.run(["java", "-version"], capture_output=True).returncode:
        missing("Java")
    session = start_session("local-cluster[2,1,1024]")
    yield session
    session.stop()


def spec_with(applications, contracts, payments):
    cases = {"source": applications, "id": "application_id", "target": "defaulted", "time": "applied"}
    tables = {
        "contracts": {"source": contracts, "key": "customer_id", "time": "opened"},
        "payments": {"source": payments, "parent": "contracts", "key": "contract_id", "time": "month"},
    }
    return {"cases": cases, "tables": tables}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    LENDER.write(folder := tmp_path_factory.mktemp("spark"))
    return [str(folder / f"{name}.parquet") for name in ("applications", "contracts", "payments")]


def test_a_fit_survives_a_killed_executor_and_scores_as_in_memory(spark, files, monkeypatch, tmp_path):
    stream, killed = SparkWorkers.stream, tmp_path / "killed"

    def stream_with_a_kill(workers, task, inputs, count):
        """One task kills its own executor, and with it the shuffle files of the earlier steps."""

        def killing(key, *values):
            if key == 0 and not killed.exists():
                own = next(parent for parent in psutil.Process().parents() if parent.name() == "java")
                alive = [each for each in own.parent().children() if each.status() != psutil.STATUS_ZOMBIE]
                running = [each for each in alive if "ExecutorBackend" in " ".join(each.cmdline())]
                assert own in running
                killed.write_text(str(len(running)))
                own.kill()
                os._exit(1)
            return task(key, *values)

        return stream(workers, killing, inputs, count)

    monkeypatch.setattr(SparkWorkers, "stream", stream_with_a_kill)
    spec = spec_with(*files)
    spread, whole = obligor.fit(spec, work=1, spark=spark, memory=MEMORY), obligor.fit(spec, work=1)
    assert killed.read_text() == "2"
    same(spread.training_cases, whole.training_cases)
    same(spread.predict(files[0], reasons=True, spark=spark), whole.predict(files[0], reasons=True))
    broken = LENDER.payments.with_columns(month=pl.lit("soon"))
    with pytest.raises(obligor.DataError, match=r"^table 'payments', column 'month', row 1.*'soon' is not a date"):
        spread.predict(files[0], {"payments": broken}, spark=spark)


def test_spark_frames_give_the_features_that_their_files_give(spark, files):
    frames = [spark.read.parquet(path).repartition(2) for path in files[1:]]
    same(
        obligor.build_features(spec_with(spark.read.parquet(files[0]), *frames)),
        obligor.build_features(spec_with(*files)),
    )
