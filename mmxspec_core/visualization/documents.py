"""Tables as Markdown, CSV and LaTeX. Cells are escaped, so that they are never read as markup or formulas."""

import csv
import io
import re
from collections.abc import Sequence
from typing import Any

Cells = Sequence[Sequence[str]]  # the headings, then the rows
_LATEX_ESCAPES = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}"},
    **{"±": r"$\pm$", "Δ": r"$\Delta$", "λ": r"$\lambda$"},
}


def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


def _escape_latex(text: str) -> str:
    return " ".join(text.split()).translate(str.maketrans(_LATEX_ESCAPES))


def format_markdown(title: str, cells: Cells, notes: Sequence[str]) -> str:
    headings, *rows = ("| " + " | ".join(map(_escape_markdown, row)) + " |" for row in cells)
    rule = "|---|" + "--:|" * (len(cells[0]) - 1)
    return "\n".join(
        [
            f"# {_escape_markdown(title)}",
            "",
            headings,
            rule,
            *rows,
            "",
            *(f"- {_escape_markdown(n)}" for n in notes),
            "",
        ]
    )


def format_latex(title: str, cells: Cells, notes: Sequence[str]) -> str:
    headings, *rows = (" & ".join(map(_escape_latex, row)) + r" \\" for row in cells)
    caption = _escape_latex(" ".join([f"{title}.", *notes]))
    preamble = (
        r"\begin{table*}",
        r"\centering",
        rf"\caption{{{caption}}}",
        rf"\begin{{tabular}}{{l{'r' * (len(cells[0]) - 1)}}}",
    )
    return "\n".join(
        [*preamble, r"\hline", headings, r"\hline", *rows, r"\hline", r"\end{tabular}", r"\end{table*}", ""]
    )


def _format_csv_value(value: Any) -> Any:
    if isinstance(value, str):
        return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value
    return round(value, 4) if isinstance(value, float) else value


def format_csv(rows: Sequence[dict[str, Any]]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(key for row in rows for key in row)))
    writer.writeheader()
    writer.writerows({key: _format_csv_value(value) for key, value in row.items()} for row in rows)
    return text.getvalue()
