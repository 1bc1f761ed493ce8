"""Formats tables as LaTeX that compiles in any document."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace

from harness.reporting.text_table import TextTable
from harness_datasets.support.terminal import escape_for_terminal

MAX_GROUPED_WIDTH = 115
"""In characters. A wider table of several datasets continues in another, since it would shrink until unreadable."""
_PREAMBLE = r"""% Needs no package. With booktabs the rules are finer; with graphicx a wide table shrinks to fit.
\providecommand{\toprule}{\hline}\providecommand{\midrule}{\hline}\providecommand{\bottomrule}{\hline}
\providecommand{\resizebox}[3]{#3}
"""
_ESCAPES = {char: f"\\{char}" for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "≈": r"$\approx$",
    "≥": r"$\geq$",
    "×": r"$\times$",
    "–": "--",
    "†": r"$^\dagger$",
}
_SUPERSCRIPTS = {"*": "*", "+": "+", "≈": r"\approx", "?": "?"}
_INSIDE_LIGATURE = re.compile(r"(?<=-)(?=-)|(?<=[!?`])(?=`)|(?<=')(?=')|(?<=,)(?=,)")
_UNSAFE_IN_LABEL = re.compile(r"[^A-Za-z0-9:_.-]")
_PLAIN_LATIN = re.compile("[ -~ßøØæÆœŒłŁ]|[a-zA-Z][\u0300-\u0303\u0308\u030a\u030c\u0327]")
"""Decomposed characters that pdfLaTeX sets without a package."""


def format_latex(tables: Sequence[TextTable], legend: str = "") -> str:
    parts = []
    for table in tables:
        first, *others = table.split_columns(MAX_GROUPED_WIDTH) if table.groups else [table]
        parts += [first, *(replace(part, title=f"{table.title}, continued", notes=[], label="") for part in others)]
    return "\n".join([_PREAMBLE, *(_format_table(part, legend) for part in parts)])


def escape_latex(text: str) -> str:
    pieces = _INSIDE_LIGATURE.split(unicodedata.normalize("NFC", escape_for_terminal(text)))
    return "{}".join("".join(map(_escape_character, piece)) for piece in pieces)


def _escape_character(char: str) -> str:
    if char in _ESCAPES:
        return _ESCAPES[char]
    if _PLAIN_LATIN.fullmatch(unicodedata.normalize("NFD", char)) and char <= "\u017f":
        return char
    # XeLaTeX and LuaLaTeX set any script that the font has. pdfLaTeX would stop, so it gets the code point.
    return rf"\ifdefined\Umathcode {char}\else[U+{ord(char):04X}]\fi{{}}"


def _format_cell(text: str, table: TextTable) -> str:
    """Return an escaped cell. In a summary the mark is a zero-width superscript, so that digits stay aligned."""
    number, _, mark = text.rpartition(" ")
    if table.groups and number.lstrip("+-")[:1].isdigit() and mark in _SUPERSCRIPTS:
        return rf"{escape_latex(number)}\rlap{{$^{{{_SUPERSCRIPTS[mark]}}}$}}"
    return escape_latex(text)


def _format_group_headings(table: TextTable) -> list[str]:
    cells = [rf"\multicolumn{{{span}}}{{c}}{{{escape_latex(text)}}}" for text, span in table.groups]
    return [" & ".join(cells) + r" \\"] if cells else []


def format_figure(file: str, caption: str, label: str) -> str:
    lines = [rf"\includegraphics[width=\linewidth]{{{file}}}", rf"\caption{{{escape_latex(caption)}}}"]
    label = rf"\label{{fig:{_UNSAFE_IN_LABEL.sub('-', label)}}}"
    return "\n".join([r"\begin{figure}[htbp]", r"\centering", *lines, label, r"\end{figure}", ""])


def _format_table(table: TextTable, legend: str) -> str:
    def format_row(cells: Sequence[str], row_index: int = -1) -> str:
        # The braces keep a leading * or [ from being read as part of the line break before it.
        openings = (r"\textbf{" if table.is_bold(row_index, column) else "{" for column in range(len(cells)))
        return (
            " & ".join(f"{opening}{_format_cell(cell, table)}}}" for opening, cell in zip(openings, cells, strict=True))
            + r" \\"
        )

    caption = " ".join([f"{table.title}.", *([legend] if "Filled" in table.header else []), *table.notes])
    alignment = "".join("l" if column in table.text_columns else "r" for column in range(len(table.header)))
    tabular = [
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        *_format_group_headings(table),
        format_row(table.header),
        r"\midrule",
        *(format_row(row, row_index) for row_index, row in enumerate(table.rows)),
        r"\bottomrule",
        r"\end{tabular}}",
    ]
    opening = [
        r"\begin{table}[htbp]",
        r"\centering\small\setlength{\belowcaptionskip}{6pt}",
        rf"\setlength{{\tabcolsep}}{{{5 if table.groups else 3}pt}}",
        rf"\caption[{{{escape_latex(table.title)}}}]{{{escape_latex(caption)}}}",
        *([rf"\label{{{_UNSAFE_IN_LABEL.sub('-', table.label)}}}"] if table.label else []),
    ]
    return "\n".join([*opening, *(tabular if table.rows else []), r"\end{table}", ""])
