"""Write docs/spec.md from the spec's own types: python tools/spec_reference.py"""

from pathlib import Path

from obligor.spec import blocks, modelling, settings

PAGE = Path(__file__).parent.parent / "docs" / "spec.md"
INTRODUCTION = """\
# Spec reference

<!-- Written by tools/spec_reference.py from the docstrings in src/obligor/spec. -->

A spec is a TOML file or, in Python, a dictionary of the same shape. Where a key takes a list, one value will do.
A length of time is a whole number and a unit: `h`, `d`, `w`, `mo` or `y`.
[Policy](policy.md#grades) describes `[grades]`.
"""
SECTIONS = [
    ("`[cases]`", blocks.Cases, blocks.Block),
    ("`[tables.NAME]`", blocks.TableBlock, blocks.Block),
    ("Keys of `[cases]` and of every table", blocks.Block, None),
    ("`offset = { ... }`", blocks.Offset, None),
    ("`time = { year, month }`", blocks.YearMonth, None),
    ("`time = { table, column }`", blocks.LookedUp, None),
    ("`[tables.NAME.append.OTHER]`", blocks.Appended, None),
    ("`[[tables.NAME.features]]`", blocks.Declared, None),
    ("`[cases.label]`", blocks.Label, None),
    ("`[cases.events]`", blocks.Events, None),
    ("`[features]`", settings.Features, None),
    ("`[features.combine]`, as `NAME = { op, of }`", settings.Combined, None),
    ("`[[features.fitted]]`", settings.FittedFeature, None),
    ("`[validation]`", settings.Validation, None),
    ("`[model]`", modelling.Modelling, None),
    ("`[decision]`", settings.Decision, None),
    ("`[points]`", settings.Points, None),
    ("`[scorecard]`", settings.ScorecardRules, None),
]


def default_of(field):
    if field.is_required():
        return "required"
    return "" if field.default in (None, [], {}) else f"`{str(field.default).lower().replace(chr(39), chr(34))}`"


def page():
    lines = [INTRODUCTION]
    for title, block, shared in SECTIONS:
        lines += [f"## {title}", "", "| Key | Default | Meaning |", "|---|---|---|"]
        for name, field in block.model_fields.items():
            if shared is None or name not in shared.model_fields:
                lines.append(f"| `{name}` | {default_of(field)} | {' '.join(field.description.split())} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
