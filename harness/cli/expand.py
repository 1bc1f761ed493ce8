"""`harness expand`."""

import sys
from typing import Any

from harness.cli.app import app
from harness.cli.options import with_options
from harness.expansion.options import ExpandOptions
from harness_datasets.support.terminal import escape_for_terminal


@app.command()
@with_options(ExpandOptions, "expand")
def expand(option_values: dict[str, Any]) -> None:
    """Grow a lexicon from your own text. Mark its rows accepted or rejected, and run the command again."""
    from harness.expansion.pipeline import expand_lexicon, format_summary

    option_values.setdefault("out", "lexicon.csv")
    options = ExpandOptions(**option_values)
    result = expand_lexicon(options, lambda line: print(escape_for_terminal(line), file=sys.stderr))
    if options.explain:
        for explanation in result.explanations.values():
            print("\n  ".join(map(escape_for_terminal, explanation)))
        return
    lines = [f"Method: {result.suggestions.label}"] if options.iterations else []
    lines += format_summary(result)
    lines += [f"Wrote {path}." for path in (options.spacy_patterns, options.annotations) if path]
    if result.is_final:
        lines.append(f"Wrote {options.out}, with the members only.")
    elif options.iterations:
        lines.append(
            f"Wrote {options.out}. Put accepted or rejected in its mark column, and run this again to continue."
        )
    else:
        lines.append(f"Wrote {options.out}, with all of your rows. For the members only, name a new file with --out.")
    print("\n".join(map(escape_for_terminal, lines)))
