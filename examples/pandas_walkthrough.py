"""From pandas frames to scores with reasons, on a simulated lender: python examples/pandas_walkthrough.py

Each `# %%` starts a cell. In a notebook, a cell that ends in an audit, a model or a report shows it in full.
"""

# %% Three tables, as they might come out of a warehouse.
import tempfile

from sklearn.metrics import roc_auc_score

import obligor
from obligor.demo.lender import simulate

lender = simulate(3000)
applications = lender.applications.to_pandas().sort_values("applied")
tables = {"contracts": lender.contracts.to_pandas(), "transactions": lender.transactions.to_pandas()}
past, new = applications[:2400], applications[2400:]

# %% A spec is a dictionary, and a source may be a frame.
spec = {
    "cases": {
        "source": past,
        "id": "application_id",
        "target": "defaulted",
        "time": "applied",
        "horizon": "6mo",
        "protected": ["sex"],
    },
    "tables": {
        "contracts": {"source": tables["contracts"], "key": "customer_id", "time": "opened", "scheduled": ["matures"]},
        "transactions": {"source": tables["transactions"], "key": "customer_id", "time": "booked"},
    },
}
audit = obligor.audit_spec(spec)
print(audit)

# %% The features alone. Results are Polars frames.
features = obligor.build_features(spec).to_pandas()
print(features.filter(like="transactions.amount.").iloc[:3, :4])

# %% Fit. `work` fixes the number of candidates, so the run repeats exactly; `budget="2m"` fixes the time instead.
model = obligor.fit(spec, work=2)
print(model, model.summary["headline"]["auroc"])

# %% Save, load and score. A model cannot hold a frame, so the tables are passed again.
with tempfile.TemporaryDirectory() as folder:
    model.save(folder)
    scores = obligor.load(folder).predict(new.drop(columns="defaulted"), tables, reasons=True).to_pandas()
print(scores.nlargest(3, "probability")[["application_id", "probability", "decision", "reason_1"]])

# %% Once the outcomes are in.
report = obligor.evaluate(model, new, tables)
print(report.summary["headline"]["auroc"], roc_auc_score(new["defaulted"], scores["probability"]))
