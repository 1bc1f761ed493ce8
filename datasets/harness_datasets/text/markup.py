"""Extracts plain text from HTML and XML."""

import html
import re

_BLOCKS = """address article blockquote body br dd div dl dt figcaption footer h1 h2 h3 h4 h5 h6 header hr html li nav
ol option p pre section table td th title tr ul"""
_INLINE = "a abbr b bold cite code em emph font hi i img italic mark sc small span strong sub sup tt u wbr"
BLOCK_TAGS, INLINE_TAGS = frozenset(_BLOCKS.split()), frozenset(_INLINE.split())
_REFERENCE = re.compile(r"&(?:amp;)*(#?\w+;)")
_HIDDEN = re.compile(r"<!--.*?-->|<(script|style)\b.*?</\1>|<!\[CDATA\[|]]>|<[?!][a-z][^<>]*>", re.I | re.DOTALL)
# html.parser would take "x<y and z" and "List<String>" for tags, and drop the words up to the next ">".
_TAG = re.compile(r"""<(/?)([a-z][\w.-]*+(?::\w[\w.-]*+)?)(\s[^<>=]*+=(?:"[^"<]*"|[^<>])*+|\s*/|\s*)>""", re.I)
_NEXT_ELEMENT = re.compile(r"(?:\s*\n\s*)?<")
_FASTTEXT_LABEL = re.compile(r"__label__\S+")


def strip_markup(text: str) -> str:
    """Returns `text` with character references decoded, and a blank line in place of each block-level tag."""
    if "<" in text:
        text = _strip_tags(text)
    if "&" in text:  # Only with a semicolon, so that "a&region" keeps its "reg". Feeds escape their tags too.
        text = _strip_tags(_REFERENCE.sub(lambda reference: html.unescape(f"&{reference[1]}"), text))
    return _FASTTEXT_LABEL.sub("", text)


def _strip_tags(text: str) -> str:
    text = _HIDDEN.sub("", text)
    closed_names = set(re.findall(r"</([\w:.-]+)", text.lower()))
    if closed_names & {"p", "body"}:  # In HTML a line break is a space.
        text = re.sub(r"(?is)(<pre\b.*?</pre>)|(?<!>)\n", lambda match: match[1] or " ", text)

    def replace_tag(tag: re.Match[str]) -> str:
        is_closing, name, attributes = tag[1], tag[2].lower(), tag[3].strip()
        if name in INLINE_TAGS:
            return ""
        if name in BLOCK_TAGS or (is_closing and _NEXT_ELEMENT.match(text, tag.end())):
            return "\n\n"
        if is_closing:
            return ""
        return " " if attributes or name in closed_names else tag[0]

    return _TAG.sub(replace_tag, text)
