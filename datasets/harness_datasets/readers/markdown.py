"""The text that Markdown renders to."""

import re
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

MARKDOWN_SUFFIXES = (".md", ".markdown", ".mdx")
_LINK_TARGET = re.compile(
    r"[^\s\[\]]\]\((?:https?://|mailto:|\.{0,2}/\w|#\w|[\w/-]{1,200}\.(?:md|html?|pdf|png|jpg)\b)"
)
_TABLE_DELIMITER_ROW = re.compile(r"^\|? *:?-{3,}:? *\| *:?-{3}", re.MULTILINE)


def looks_like_markdown(text: str) -> bool:
    """Return whether `text` has a Markdown link or table."""
    return bool(("](" in text and _LINK_TARGET.search(text)) or ("---" in text and _TABLE_DELIMITER_ROW.search(text)))


def render_markdown(source: str) -> str:
    """Return the text of `source`, with a blank line after each block, list item and table cell. HTML is kept."""
    blocks = (_render_token(token).strip("\n") for token in _get_parser().parse(source))
    return "\n\n".join(filter(None, blocks))


def _render_token(token: "Token") -> str:
    if token.children is not None:
        return "".join(map(_render_token, token.children))
    return "\n" if token.type in ("softbreak", "hardbreak") else token.content


@cache
def _get_parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    # The parser drops the rest of a document at `maxNesting`, which a list reaches at half that depth.
    return MarkdownIt("commonmark", {"maxNesting": 200}).enable(["table", "strikethrough"])
