"""HTML for a notebook's output cell."""

from collections.abc import Iterable, Sequence
from html import escape


def framed(page: str) -> str:
    """A whole page, with its styles kept apart from the notebook's."""
    # Without a base of its own, a link to a section would load the notebook inside the frame.
    own = page.replace("<head>", '<head><base href="about:srcdoc">', 1)
    return f'<iframe sandbox title="Report" srcdoc="{escape(own)}" style="width:100%;height:640px;border:0"></iframe>'


def as_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(tag: str, cells: Sequence[str]) -> str:
        return "<tr>" + "".join(f'<{tag} style="text-align:left">{escape(cell)}</{tag}>' for cell in cells) + "</tr>"

    return (
        f"<table><thead>{line('th', header)}</thead><tbody>{''.join(line('td', row) for row in rows)}</tbody></table>"
    )
