import re
import zipfile
from html import unescape

import numpy as np
import polars as pl
import pytest
from conftest import flat_cases, flat_spec
from scipy import stats
from sklearn.metrics import log_loss, roc_auc_score

import obligor
from obligor.demo.lender import simulate
from obligor.report import verdict
from obligor.report.formats import breakable, figure, shortened

BOLD, FORMULA = "<b>x</b>", "=1+1"


def text_of(page):
    return " ".join(unescape(re.sub("<[^>]*>", " ", page.replace("<wbr>", ""))).split())


@pytest.fixture(scope="module")
def hostile_model(tmp_path_factory):
    frame = flat_cases()[0].with_columns(pl.col("colour").replace({"red": BOLD, "blue": FORMULA}))
    frame = frame.rename({"a": "<script>document.title='run'</script>", "colour": FORMULA})
    folder = tmp_path_factory.mktemp("hostile") / "model"
    obligor.fit(flat_spec(frame, {"segments": [FORMULA]}), folder, work=1)
    return folder


def test_the_report_opens_with_its_verdict_and_fetches_nothing(browser, lender_model, lender_folder):
    browser.get_log("browser")  # Reading the log empties it.
    browser.get((lender_folder / "model" / "report.html").as_uri())
    headings = [heading.text for heading in browser.find_elements("css selector", "h2")]
    assert headings[:4] == ["Verdict", "Data and samples", "Leak audit", "Performance over time"]
    assert f"AUROC {lender_model.summary['headline']['auroc']:.3f}" in browser.find_element("css selector", "dd").text
    charts = browser.find_elements("css selector", "svg")
    assert len(charts) >= 10 and all(chart.size["height"] > 100 for chart in charts)
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
    assert browser.execute_script("return document.body.scrollWidth <= window.innerWidth")
    assert browser.get_log("browser") == []
    assert len(browser.print_page()) > 10_000


def test_names_and_values_stay_text_in_the_page(browser, hostile_model):
    browser.get((hostile_model / "report.html").as_uri())
    text = browser.find_element("css selector", "body").text
    assert BOLD in text and "<script>" in text
    assert not browser.find_elements("css selector", "script, td b, svg b")


def test_names_and_values_stay_text_in_the_workbook(hostile_model):
    with zipfile.ZipFile(hostile_model / "report.xlsx") as workbook:
        assert f"<t>{FORMULA}</t>" in workbook.read("xl/sharedStrings.xml").decode()
        assert not any(b"<f>" in workbook.read(name) for name in workbook.namelist() if "worksheets" in name)


def test_the_case_table_bears_out_the_headline(lender_model):
    held = lender_model.training_cases.filter(sample="hold-out")
    assert roc_auc_score(held["label"], held["probability"]) == pytest.approx(
        lender_model.summary["headline"]["auroc"], abs=1e-12
    )
    assert "sex" not in " ".join(lender_model.features)


def test_the_printed_figures_follow_from_the_case_table(lender_model):
    cases, text = lender_model.training_cases, text_of(lender_model.documents["report.html"].decode())
    y, risk = cases.filter(sample="hold-out").select("label", "probability").to_numpy().T
    assert f"KS {stats.ks_2samp(risk[y == 1], risk[y == 0]).statistic:.3f} Log loss {log_loss(y, risk):.3f}" in text
    assert f"a bad rate of {risk.mean():.1%}, and {y.mean():.1%} turned out bad" in text
    assert f"The other {cases.filter(sample='gap').height:,} usable cases" in text
    assert f"declines from a probability of {lender_model.manifest.threshold:.1%}," in text


def test_the_reports_grades_and_cut_offs_are_those_that_the_saved_model_gives_its_cases(lender_model, lender_folder):
    again = obligor.evaluate(lender_folder / "model", lender_folder / "applications.parquet")
    assert lender_model.summary["scale_sample"].startswith(f"the {again.summary['headline']['cases']:,} cases")
    printed = pl.read_excel(lender_folder / "model" / "report.xlsx", sheet_name=["Grades", "Cut-offs"])
    assert printed["Grades"]["cases"].to_list() == again.tables["Grades"]["cases"].to_list()
    for column in ("decline from", "approval rate", "bad rate of approved"):
        np.testing.assert_allclose(printed["Cut-offs"][column], again.tables["Cut-offs"][column], atol=1e-3)


def test_the_report_claims_a_gap_only_where_there_is_a_horizon():
    cases = flat_cases(3000)[0].with_columns(at=np.datetime64("2018-01-01") + np.arange(3000) // 2)
    for horizon in ({}, {"horizon": "1mo"}):
        text = text_of(
            obligor.fit(flat_spec(cases, {"time": "at"} | horizon), work=1).documents["report.html"].decode()
        )
        assert ("whose outcome was known" in text) == bool(horizon) != ("there is no gap" in text)


def test_small_values_do_not_read_as_zero():
    assert [figure(0.00004, "bad rate"), figure(1e-9, "Jeffreys p"), figure(-1e-9)] == ["0.004%", "<0.001", "0.000"]


def test_a_long_name_wraps_between_its_parts_and_stays_text():
    assert breakable("<b>.a=b.1.5[c") == "&lt;b&gt;.<wbr>a=<wbr>b.1.5<wbr>[c"


def test_a_shortened_table_keeps_its_flagged_rows_members_and_baselines():
    assert shortened(pl.DataFrame({"status": ["stable", "stable", "act"]}), 1).rows() == [("stable",), ("act",)]
    assert shortened(pl.DataFrame({"weight": [0.0, 0.0, 0.5, None]}), 1)["weight"].to_list() == [0, 0.5, None]


def test_the_clearest_ageing_is_a_worry_too(lender_model):
    summary = lender_model.summary | {"ageing": {"old_auroc": 0.5, "recent_auroc": 0.9, "p_value": 0.0}}
    assert any("plan to retrain" in worry for worry in verdict.worries(summary, {}))


def test_evaluation_against_a_column_of_points_and_against_a_model(lender_model, lender_folder):
    cases = pl.read_parquet(lender_folder / "new_applications.parquet").join(
        pl.read_parquet(lender_folder / "truth.parquet"), on="application_id", maintain_order="left"
    )
    cases = cases.with_columns(points=-100 * pl.col("true_probability"))
    report = obligor.evaluate(lender_model, cases, against="points")
    ours, theirs = (
        roc_auc_score(cases["defaulted"], score)
        for score in (lender_model.predict(cases)["probability"], cases["true_probability"])
    )
    assert report.summary["comparison"]["lead"] == pytest.approx(ours - theirs, abs=1e-12)
    assert set(report.tables["Fairness"]["value"]) == {"f", "m"}
    text = text_of(report.to_html())
    assert "swapped in" in text
    assert f"ranks worse: the difference is {ours - theirs:+.3f}" in text and "The champion ranks these" in text
    assert obligor.evaluate(lender_model, cases, against=lender_model).summary["comparison"]["p_value"] == 1
    assert "one class only" in obligor.evaluate(lender_model, cases.filter(defaulted=0), against="points").to_html()


def test_labels_from_a_performance_table_bring_vintage_curves():
    lender = simulate(2500)
    payments = lender.payments.join(lender.contracts.select("contract_id", "customer_id"), on="contract_id")
    label = {"table": "payments", "bad": "days_late >= 45", "observed_until": "2023-12-31"}
    cases = {
        "source": lender.applications.drop("defaulted"),
        "id": "application_id",
        "time": "applied",
        "horizon": "6mo",
        "target": "late",
        "label": label,
    }
    model = obligor.fit(
        {
            "cases": cases,
            "tables": {"payments": {"source": payments, "key": "customer_id", "time": "month"}},
            "model": {"metric": "stability"},
        },
        work=1,
    )
    assert "Vintages" in model.documents["report.html"].decode()
    assert (
        model.training_cases.filter(sample="left out: immature").height == model.summary["waterfall"]["immature"] > 300
    )
