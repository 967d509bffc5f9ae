"""Workers on Spark, which schedules, shuffles and retries the same tasks."""

import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

from obligor.errors import DataError, ObligorError, SpecError, needs_extra
from obligor.execution.workers import TO_DRIVER, Keyed

_ERROR_PREFIX = "Obligor refused: "  # Marks our errors, because Spark returns only the text of a task's error.


def start_session(master: str) -> Any:
    try:
        from pyspark.find_spark_home import _find_spark_home
        from pyspark.sql import SparkSession
    except ImportError:
        raise SpecError(needs_extra("Spark", "spark")) from None
    builder = SparkSession.builder.master(master).appName("obligor").config("spark.ui.showConsoleProgress", "false")
    builder = builder.config("spark.log.level", "ERROR")
    if master.startswith("local"):
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        os.environ.setdefault("SPARK_HOME", _find_spark_home())
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
        builder = builder.config("spark.ui.enabled", "false")
    try:
        return builder.getOrCreate()
    except Exception as error:
        cause = " ".join(str(error).splitlines()[:2])
        raise SpecError(
            f"cannot start Spark on {master!r}: {cause}; check the master, and that Java 17 is there"
        ) from None


@contextmanager
def _in_task() -> Iterator[None]:
    try:
        yield
    except ObligorError as error:
        raise RuntimeError(_ERROR_PREFIX + json.dumps(str(error))) from None


@contextmanager
def _on_driver() -> Iterator[None]:
    from py4j.protocol import Py4JError
    from pyspark.errors import PySparkException

    try:
        yield
    except (Py4JError, PySparkException) as error:
        if ours := re.search(f'{_ERROR_PREFIX}(".*")', str(error)):
            raise DataError(json.loads(ours[1])) from None
        causes = [line for line in str(error).splitlines() if re.match(r"\S*(Error|Exception)\b|: ", line)]
        raise DataError(f"Spark failed: {' '.join(causes[:3])[:600]}; the executors' logs have the rest") from error


def _numbered(number: int, results: Keyed) -> Keyed:
    """Tag each value with its task and position, because a shuffle delivers them in any order."""
    with _in_task():
        for at, (key, value) in enumerate(results):
            yield key, ((number, at), value)


def _lists(tagged: Iterable[Any], count: int) -> list[list[Any]]:
    lists: list[list[Any]] = [[] for _ in range(count)]
    for _, (source, (_, value)) in sorted(tagged, key=lambda each: each[1][1][0]):
        lists[source].append(value)
    return lists


@dataclass
class _Shuffled:
    made: Any
    by_count: dict[int, Any] = field(default_factory=dict)

    def grouped(self, count: int) -> Any:
        """Key n goes to partition n. The RDD is kept, so that Spark can reuse its shuffle files."""
        if count not in self.by_count:
            self.by_count[count] = self.made.filter(lambda each: each[0] != TO_DRIVER).partitionBy(count, int)
        return self.by_count[count]


@dataclass
class SparkWorkers:
    session: Any
    _persisted_rdds: list[Any] = field(default_factory=list)

    def given(self, make: Callable[[int], Any], count: int, identity: str) -> _Shuffled:
        values = [(key, ((key, 0), make(key))) for key in range(count)]
        return _Shuffled(self.session.sparkContext.parallelize(values, count))

    def scatter(self, task: Callable[[Any], Keyed], items: Any, identity: str) -> _Shuffled:
        """`items` may already be an RDD."""
        spread = self.session.sparkContext.parallelize(items, len(items)) if isinstance(items, list) else items
        return _Shuffled(
            spread.mapPartitionsWithIndex(lambda n, own: _numbered(n, (each for item in own for each in task(item))))
        )

    def regroup(
        self, task: Callable[..., Keyed], inputs: Sequence[Any], count: int, identity: str, *, consume: bool = False
    ) -> _Shuffled:
        def tagged(source: int) -> Any:
            return inputs[source].grouped(count).mapValues(lambda value: (source, value))

        together = reduce(lambda left, right: left.union(right), map(tagged, range(sources := len(inputs))))

        def run(key: int, own: Iterable[Any]) -> Keyed:
            with _in_task():
                return _numbered(key, task(key, *_lists(own, sources)))

        return _Shuffled(together.partitionBy(count, int).mapPartitionsWithIndex(run))

    def _persisted(self, blocks: _Shuffled) -> Any:
        from pyspark import StorageLevel

        self._persisted_rdds.append(blocks.made.persist(StorageLevel.DISK_ONLY))
        return blocks.made

    def collect(self, blocks: _Shuffled) -> list[Any]:
        with _on_driver():
            found = self._persisted(blocks).filter(lambda each: each[0] == TO_DRIVER).values().collect()
        return [value for _, value in sorted(found, key=lambda each: each[0])]

    def stream(self, task: Callable[..., Any], inputs: Sequence[Any], count: int) -> Iterator[Any]:
        results = self._persisted(self.regroup(lambda key, *lists: [(key, task(key, *lists))], inputs, count, ""))
        with _on_driver():
            results.count()  # Runs all tasks in parallel. `toLocalIterator` alone would run them one by one.
            for _, (_, value) in results.toLocalIterator():
                yield value
        results.unpersist()

    def call(self, function: Callable[[], Any]) -> Any:
        return self.collect(self.scatter(lambda own: [(TO_DRIVER, own())], [function], ""))[0]

    def close(self) -> None:
        for rdd in self._persisted_rdds:
            rdd.unpersist()
