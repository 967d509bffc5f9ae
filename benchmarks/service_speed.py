"""The scoring service on loopback, from raw rows: parity with batch scores, latency, and a bounded load test.

    python benchmarks/service_speed.py MODEL CASES [--requests 1000] [--load 20000]

Each request carries one case and all the rows that link to it, read from the sources in the model's spec.
"""

import argparse
import http.client
import json
import socket
import subprocess
import sys
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil

import obligor
from obligor.sources.pieces import read_source
from obligor.spec.reading import Reading

CLIENTS = 16
MALFORMED = [b"{", b"[]", b'{"case": 1}', b'{"case": {}}', b'{"case": {"a": [[1]]}}', b"[" * 5000, b"\xff\xfe"]


def raw_rows(source):
    return json.loads(read_source(Reading().at(source)).frame.write_json())


def key_of(row, columns):
    return tuple(str(row[column]).removesuffix(".0") for column in columns)


def requests_for(model, cases):
    links = {name: link for name, link in model.plan.spec.tables.items() if name in model.plan.needed}
    indexes = {name: defaultdict(list) for name in links}
    for name, link in links.items():
        for row in raw_rows(link.source):
            indexes[name][key_of(row, link.key.values())].append(row)
    for case in cases:
        rows = {"cases": [case]}
        for name in sorted(links, key=lambda name: len(model.plan.spec.path(name))):
            keys = dict.fromkeys(key_of(row, links[name].key) for row in rows[links[name].parent])
            rows[name] = [row for key in keys for row in indexes[name].get(key, [])]
        yield json.dumps({"case": rows.pop("cases")[0], "tables": rows}).encode()


def post(connection, body, query=""):
    started = time.perf_counter()
    connection.request("POST", f"/score{query}", body, {"Content-Type": "application/json"})
    response = connection.getresponse()
    return response.status, json.loads(response.read()), 1000 * (time.perf_counter() - started)


@contextmanager
def serving(folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [Path(sys.executable).with_name("obligor"), "serve", folder, "--port", str(port)]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
        try:
            for _ in range(300):
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.2)
            yield lambda: http.client.HTTPConnection("127.0.0.1", port, timeout=60), psutil.Process(server.pid)
        finally:
            server.terminate()


def load_test(connect, process, bodies, wanted, count):
    def client(number):
        connection, seen = connect(), Counter()
        for at in range(number, count, CLIENTS):
            is_malformed = at % 10 == 0
            status, answer, _ = post(
                connection, MALFORMED[at % 7] if is_malformed else bodies[at % len(bodies)], "?reasons=false"
            )
            is_right = (
                400 <= status < 500
                if is_malformed
                else status == 200 and abs(answer["probability"] - wanted[at % len(bodies)]) < 1e-6
            )
            seen["wrong"] += not is_right
            seen["5xx"] += status >= 500
        return seen

    before, started = process.memory_info().rss, time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as pool:
        counts = list(pool.map(client, range(CLIENTS)))
    faults = {kind: sum(seen[kind] for seen in counts) for kind in ("wrong", "5xx")}
    print(f"load: {count:,} requests from {CLIENTS} clients in {time.perf_counter() - started:.0f} s, {faults}")
    print(f"memory: {before / 2**20:.0f} MB before, {process.memory_info().rss / 2**20:.0f} MB after")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("cases")
    parser.add_argument("--requests", type=int, default=1000)
    parser.add_argument("--load", type=int, default=0)
    args = parser.parse_args()
    model = obligor.load(args.model)
    cases = raw_rows(args.cases)
    chosen = range(0, len(cases), max(len(cases) // args.requests, 1))[: args.requests]
    bodies = list(requests_for(model, [cases[at] for at in chosen]))
    wanted = model.predict(args.cases)["probability"].to_numpy()[chosen]
    with serving(args.model) as (connect, process):
        for label, query in (("without reasons", "?reasons=false"), ("with reasons", "")):
            connection = connect()
            _, answers, times = zip(*(post(connection, body, query) for body in bodies), strict=True)
            gap = np.abs([answer["probability"] for answer in answers] - wanted).max()
            median, slow = np.percentile(times, [50, 99])
            print(
                f"{label}: median {median:.1f} ms, p99 {slow:.1f} ms; "
                f"{len(bodies):,} scores within {gap:.0e} of the batch"
            )
        if args.load:
            load_test(connect, process, bodies, wanted, args.load)


if __name__ == "__main__":
    main()
