"""Protects CSV cells from a spreadsheet's formula evaluation and type conversion."""

import json
import re

_FORMULA = re.compile(r"'*[=+\-@]")
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*+"
_CONVERTIBLE_VALUE = re.compile(
    rf"true|false|(?=.*\d)(?:[\d\s.,:/%$€£()+\-]|e(?=[+\-]?\d)|[ap]m|{_MONTH})+", re.IGNORECASE
)


def escape_formula(cell: str) -> str:
    """Returns `cell`, prefixed with an apostrophe if it would be a formula. A lone + or - is a review mark."""
    return f"'{cell}" if _FORMULA.match(cell) and cell not in ("+", "-") else cell


def unescape_formula(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def encode_cell_backup(*cells: str) -> str:
    """Returns `cells` as JSON if a spreadsheet would convert one, such as 007 or MARCH1, and otherwise ""."""
    return json.dumps(cells, ensure_ascii=False) if any(map(_CONVERTIBLE_VALUE.fullmatch, cells)) else ""


def restore_cells(cells: list[str], backup: str) -> list[str]:
    """Returns `cells` with type conversions reverted from `backup`. A cell edited to other text is unchanged."""
    try:
        originals = json.loads(backup)
        pairs = list(zip(cells, originals, strict=True))
        return [
            original if _CONVERTIBLE_VALUE.fullmatch(original) and _CONVERTIBLE_VALUE.fullmatch(current) else current
            for current, original in pairs
        ]
    except (ValueError, TypeError):
        return cells
