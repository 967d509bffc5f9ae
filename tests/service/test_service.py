import json
import os
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import httpx2
import polars as pl
import pytest
from conftest import COMMAND, flat_cases, flat_spec, run
from fastapi.testclient import TestClient
from hypothesis import given, settings
from hypothesis import strategies as st
from selenium.webdriver.support.wait import WebDriverWait

import obligor
from obligor.service.app import create_app
from obligor.service.settings import Settings

TABLES = ("contracts", "payments", "transactions")


def rows(frame):
    return json.loads(frame.write_json())


@pytest.fixture(scope="module")
def data(lender_folder, lender_model):
    return {name: pl.read_parquet(lender_folder / f"{name}.parquet") for name in ("new_applications", *TABLES)}


def request_for(data, cases):
    own = {name: data[name].join(cases, on="customer_id", how="semi") for name in ("contracts", "transactions")}
    own["payments"] = data["payments"].join(own["contracts"], on="contract_id", how="semi")
    return ({"case": rows(cases)[0]} if len(cases) == 1 else {"cases": rows(cases)}) | {
        "tables": {name: rows(frame) for name, frame in own.items()}
    }


def client_of(folder, token=None, **settings):
    return TestClient(create_app(Settings(model=str(folder / "model"), **settings), token), "http://localhost")


@pytest.fixture(scope="module")
def client(lender_folder, lender_model):
    return client_of(lender_folder)


def sources(folder):
    return {name: str(folder / f"{name}.parquet") for name in TABLES}


def test_every_way_of_asking_gives_the_batch_score(client, data, lender_model, lender_folder):
    cases = data["new_applications"][:40]
    wanted = lender_model.predict(cases, reasons=True)
    resident = client_of(
        lender_folder, tables=sources(lender_folder), cases=str(lender_folder / "new_applications.parquet")
    )
    answers = [
        [client.post("/score", json=request_for(data, cases[at])).json() for at in range(40)],
        client.post("/score", json=request_for(data, cases)).json()["scores"],
        [resident.post("/score", json={"case": case}).json() for case in rows(cases)],
        [resident.post("/score", json={"id": {"application_id": str(n)}}).json() for n in cases["application_id"]],
    ]
    for scores in answers:
        assert [score["probability"] for score in scores] == pytest.approx(wanted["probability"].to_list(), abs=1e-9)
        assert [
            next(([each["text"], each["code"], each["detail"]] for each in score["reasons"]), [None] * 3)
            for score in scores
        ] == list(map(list, wanted.select("reason_1", "code_1", "detail_1").rows()))
    assert client.post("/score?reasons=false", json=request_for(data, cases[0])).json()["reasons"] == []
    assert resident.post("/score", json={"id": {"application_id": 1}}).status_code == 404


@pytest.mark.parametrize(
    ("spoil", "status", "named"),
    [
        (lambda body: body["tables"].pop("payments"), 422, "tables.payments"),
        (lambda body: body["tables"].update(paymnts=[]), 422, "did you mean 'payments'"),
        (lambda body: body["tables"].update(payments={}), 422, "tables.payments"),
        (lambda body: body["tables"]["transactions"][1].pop("booked"), 422, "tables.transactions[1].booked"),
        (lambda body: body["case"].pop("bureau_score"), 422, "case.bureau_score"),
        (lambda body: body["case"].update(bureau_score="high"), 422, "'bureau_score'"),
        (lambda body: body["case"].update(bureau_score=[1]), 422, "case.bureau_score"),
        (lambda body: body["case"].update(applied=None), 422, "'applied'"),
        (lambda body: body["case"].update(applied="2023-02-30"), 422, "'applied'"),
        (lambda body: body["case"].update(applied=True), 422, "'applied'"),
        (lambda body: body["case"].update(bureau_score="x" * 20_000), 422, "case.bureau_score"),
        (lambda body: body.update(cases=[body.pop("case")] * 1001), 422, "1,000 cases"),
        (lambda body: body["tables"].update(payments=[{}] * 50_001), 422, "50,000 rows"),
        (lambda body: body.update(id={}), 422, "exactly one"),
        (lambda body: body.pop("case"), 422, "exactly one"),
        (lambda body: body.update(id=body.pop("case")), 422, "--cases FILE"),
        (lambda body: body.update(csae=body.pop("case")), 422, "did you mean 'case'"),
        (lambda body: body.update(cases=body.pop("case")), 422, "cases: give a list of rows"),
        (lambda body: body.update(cases=[body.pop("case")][:0]), 422, "cases: give at least one"),
        (lambda body: body.update(case=None), 422, "case: give an object"),
        (lambda body: body.update(tables=[]), 422, "tables: give an object"),
        (lambda body: body.pop("tables"), 422, "give its rows"),
        (lambda body: body["tables"].update(payments=[1]), 422, "tables.payments[0]: give an object"),
        (lambda body: body["tables"].update(payments=[{}] * 25_000, contracts=[{}] * 25_000), 422, "50,000 rows"),
    ],
)
def test_bad_input_is_refused_by_name(client, data, spoil, status, named):
    spoil(body := request_for(data, data["new_applications"][3]))
    answer = client.post("/score", json=body)
    assert (answer.status_code, named in answer.json()["error"]) == (status, True), answer.text


@pytest.mark.parametrize(
    ("body", "status"),
    [(b"", 400), (b"\xff", 400), (b"[" * 100_000, 400), (b'{"case": NaN}', 400), (b"[]", 422), (b" " * 9 * 2**20, 413)],
    ids=range(6),
)
def test_a_malformed_body_is_refused(client, body, status):
    assert client.post("/score", content=body).status_code == status
    assert client.post("/score", content=iter([body])).status_code == status


ODD_VALUES = [
    None,
    True,
    0,
    -1,
    1.5,
    1e308,
    2**63,
    10**40,
    "",
    " ",
    "\0",
    "1e999",
    "%",
    "(",
    "1,234",
    "007",
    "x" * 9000,
]
ODD_VALUES += [
    "0001-01-01",
    "9999-12-31 23:59:59",
    "1900-01-01T24:59:60+99:99",
    "2023-03-26T02:30Z",
    "Jan-99",
    99991231,
]


def test_no_value_in_any_field_gives_a_server_error(client, data):
    body = request_for(data, data["new_applications"][3])
    for row in [body["case"], *(rows[0] for rows in body["tables"].values() if rows)]:
        for name, usual in dict(row).items():
            for value in ODD_VALUES:
                row[name] = value
                answer = client.post("/score", json=body, params={"reasons": row is body["case"]})
                assert answer.status_code == 422 or 0 <= answer.json()["probability"] <= 1, (name, row[name])
            row[name] = usual


JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=12),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3),
    max_leaves=5,
)


@settings(max_examples=200)
@given(st.data())
def test_any_part_of_a_request_can_be_anything(client, data, drawn):
    body = holder = {"": request_for(data, data["new_applications"][0])}
    key = ""
    while isinstance(inner := holder[key], dict | list) and inner and drawn.draw(st.integers(0, 7)):
        holder, key = inner, drawn.draw(st.sampled_from(list(inner) if isinstance(inner, dict) else range(len(inner))))
    holder[key] = drawn.draw(JSON)
    answer = client.post("/score", content=json.dumps(body[""]), headers={"content-type": "application/json"})
    assert 0 <= answer.json()["probability"] <= 1 if answer.status_code == 200 else answer.status_code in (400, 422)


def test_a_source_is_reloaded_and_refused_once_stale_or_broken(data, lender_folder, lender_model, tmp_path):
    path, case = tmp_path / "transactions.parquet", data["new_applications"][3]
    data["transactions"].write_parquet(path)
    client = client_of(lender_folder, tables=sources(lender_folder) | {"transactions": str(path)})
    for changed in (data["transactions"], data["transactions"].with_columns(channel=pl.lit("cash"))):
        changed.write_parquet(path)
        wanted = lender_model.predict(case, {"transactions": changed})["probability"][0]
        assert client.post("/score", json={"case": rows(case)[0]}).json()["probability"] == pytest.approx(
            wanted, abs=1e-9
        )
    data["transactions"].with_columns(pl.col("booked").dt.offset_by("-3y")).write_parquet(path)
    assert "looks out of date" in client.post("/score", json={"case": rows(case)[0]}).json()["error"]
    path.write_bytes(b"half a file")
    assert client.post("/score", json={"case": rows(case)[0]}).status_code == 503


def test_reshaped_tables_can_be_sent_as_their_raw_rows(tmp_path):
    cases = pl.DataFrame({"id": range(400), "bad": [n % 7 < 2 + n % 3 for n in range(400)]})
    bureau = cases.select("id", open=pl.col("id") % 3, closed=pl.col("id") % 5)
    other = cases.select(client="id", total=pl.col("id") % 7 // 3)
    table = {
        "source": bureau,
        "key": "id",
        "append": {"other": {"source": other, "rename": {"client": "id", "total": "open"}}},
    }
    table["stack"] = {"active": {"amount": "open"}, "done": {"amount": "closed"}}
    model = obligor.fit(
        {"cases": {"source": cases, "id": "id", "target": "bad"}, "tables": {"b": table}}, tmp_path / "model", work=1
    )
    answer = client_of(tmp_path).post(
        "/score", json={"case": {"id": 8}, "tables": {"b": rows(bureau[8]), "other": rows(other[8])}}
    )
    assert answer.json()["probability"] == pytest.approx(model.predict(cases[8])["probability"][0], abs=1e-9)
    uneven = [{"client": 8, "total": 1}, {"client": 8, "total": 1, "closed": 4}]
    answer = client_of(tmp_path).post("/score", json={"case": {"id": 8}, "tables": {"b": [], "other": uneven}})
    assert answer.json()["error"].startswith("tables.other[0].closed: the model needs this field")


def test_a_date_in_an_id_is_read_in_the_models_zone(tmp_path):
    frame = flat_cases(400)[0].with_columns(at=pl.lit("2023-05-01T09:30:00+00:00").str.to_datetime(time_zone="UTC"))
    frame.write_parquet(path := tmp_path / "cases.parquet")
    model = obligor.fit(flat_spec(frame, {"id": ["id", "at"]}), tmp_path / "model", work=1, learners=["logistic"])
    client, wanted = client_of(tmp_path, cases=str(path)), model.predict(frame[8])["probability"][0]
    for at in ("2023-05-01T11:30:00+02:00", "2023-05-01 09:30:00"):
        answer = client.post("/score", json={"id": {"id": 8, "at": at}})
        assert answer.json()["probability"] == pytest.approx(wanted, abs=1e-9)
    assert client.post("/score", json={"id": {"id": 8, "at": "2023-05-01T09:30:00+02:00"}}).status_code == 404


def test_a_token_guards_scores_and_metrics_and_is_needed_beyond_loopback(client, data, lender_folder):
    guarded, body = client_of(lender_folder, "secret"), request_for(data, data["new_applications"][0])
    assert [
        guarded.post("/score", json=body).status_code,
        guarded.get("/metrics").status_code,
        guarded.get("/health").status_code,
    ] == [401, 401, 200]
    assert guarded.post("/score", json=body, headers={"Authorization": "Bearer secret"}).status_code == 200
    assert client.post("/score", json=body, headers={"Host": "rebound.example"}).status_code == 421
    refused = run("serve", lender_folder / "model", "--host", "0.0.0.0", env=os.environ | {"OBLIGOR_TOKEN": ""})
    assert refused.returncode == 2 and "OBLIGOR_TOKEN" in refused.stderr


def test_openapi_has_the_models_fields_and_an_example_that_works(client):
    content = client.get("/openapi.json").json()["paths"]["/score"]["post"]["requestBody"]["content"][
        "application/json"
    ]
    assert "bureau_score" in content["schema"]["oneOf"][0]["properties"]["case"]["required"]
    assert client.post("/score", json=content["example"]).json().get("error") is None


@contextmanager
def serving(folder, *options):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with subprocess.Popen([COMMAND, "serve", folder / "model", "--port", str(port), *map(str, options)]) as server:
        try:
            while True:
                assert server.poll() is None
                try:
                    httpx2.get(f"http://127.0.0.1:{port}/health", timeout=None, trust_env=False)
                    break
                except httpx2.TransportError:
                    time.sleep(0.2)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


@pytest.fixture(scope="module")
def live(lender_folder, lender_model):
    tables = [f"--table={name}={path}" for name, path in sources(lender_folder).items()]
    with serving(
        lender_folder,
        *tables,
        "--cases",
        lender_folder / "new_applications.parquet",
        "--workers",
        2,
        "--log",
        lender_folder / "log.jsonl",
    ) as url:
        yield url


def test_workers_share_the_metrics_and_the_log(live, lender_folder):
    answers = [
        httpx2.post(f"{live}/score", json={"id": {"application_id": 102_900 + n}}, timeout=None, trust_env=False).json()
        for n in range(20)
    ]
    metrics = httpx2.get(f"{live}/metrics", timeout=None, trust_env=False).text
    assert 'obligor_requests_total{status="200"} 20.0' in metrics
    logged = pl.read_ndjson(lender_folder / "log.jsonl")
    assert logged["probability"].to_list() == [answer["probability"] for answer in answers]
    assert set(logged["model"]) == {json.loads((lender_folder / "model" / "manifest.json").read_text())["checksum"]}


def test_the_page_in_a_browser(live, browser, data, lender_model):
    def text_of(name):
        # The limit is only there to end a run in which the page never answers.
        return WebDriverWait(browser, 600).until(lambda _: browser.find_element("id", name).text)

    wanted = lender_model.predict(data["new_applications"], reasons=True).sort("probability").row(-1, named=True)
    browser.get_log("browser")
    browser.get(live)
    browser.find_element("name", "application_id").send_keys(f"{wanted['application_id']}\n")
    assert text_of("probability") == f"{wanted['probability']:.1%}"
    assert wanted["code_1"] in text_of("reasons")
    browser.find_element("css selector", "#pasted button").click()
    assert text_of("decision") in ("approve", "refer", "decline")
    assert browser.get_log("browser") == []
    browser.execute_script("document.querySelector('textarea').value = arguments[0]", '{"<b>x</b>": 1}')
    browser.find_element("css selector", "#pasted button").click()
    assert "<b>x</b>" in text_of("error")


def test_schemathesis_finds_nothing(lender_folder, lender_model, tmp_path):
    # JSON Schema cannot say which texts spell a date or a number, so a request that fits it may still get a 422.
    (tmp_path / "schemathesis.toml").write_text(
        '[checks.positive_data_acceptance]\nexpected-statuses = ["2xx", "422"]\n'
    )
    with serving(lender_folder) as url:
        command = [
            Path(COMMAND).with_name("schemathesis"),
            "run",
            f"{url}/openapi.json",
            "--checks",
            "all",
            "--max-examples",
            "12",
            "--seed",
            "0",
        ]
        result = subprocess.run(
            [*command, "--suppress-health-check", "all"], capture_output=True, text=True, cwd=tmp_path
        )
    assert result.returncode == 0, result.stdout[:3000]
