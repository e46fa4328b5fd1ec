"""PartitionSpecs as people type them."""

import re

from shardwright.errors import InputError

OPEN = "?"
COMBINERS = {
    "sum": "add",
    "product": "multiply",
    "max": "maximum",
    "min": "minimum",
    "all": "and",
    "any": "or",
    "xor": "xor",
}
_TOKEN = re.compile(r"[^\W\d][\w-]*(?::\(\d+\)\d+)?=?|\S")


def spec_entries(text: str) -> list[list[str]]:
    """Each dim's axis names, from `P(('x','y'), None)`, `(x,y),None` or `[{"x","y"}, {}]`."""
    entries, keywords = entries_and_partials(text)
    if keywords:
        raise InputError(f"{text} has partial sums, which only values inside a program can have")
    return entries


def entries_and_partials(text: str) -> tuple[list[list[str]], dict[str, list[str]]]:
    malformed = InputError(f"expected a spec such as P('x', None) or x,None, got {text!r}")
    body = re.sub(
        "['\"\u2018\u2019\u201c\u201d]", "", re.sub(r"[\w.]*UNCONSTRAINED", "?", text)
    ).strip()
    if outer := re.fullmatch(r"(?:[\w.]*\.)?(?:P|PartitionSpec)\((.*)\)|\[(.*)\]", body, re.S):
        body = outer[1] or outer[2] or ""
    elif re.fullmatch(r"\((?:[^()]|\([^()]*\))*\)", body):  # one tuple of all the entries
        body = body[1:-1]
    entries: list[list[str]] = []
    keywords: dict[str, list[str]] = {}
    current: list[str] | None = None
    nested = False
    for token in _TOKEN.findall(body):
        if token == ",":
            if current is None:
                raise malformed
            current = current if nested else None
            continue
        if token.endswith("=") and token[:-1] in COMBINERS and current is None:
            current = keywords.setdefault(token[:-1], [])
            continue
        if current is None:
            current = []
            entries.append(current)
        if token in "([{" and not nested and not current:
            nested = True
        elif token in ")]}" and nested:
            nested = False
        elif token in ("None", "null", "_", "-") and not nested and not current:
            pass
        elif (token == OPEN or re.match(r"[^\W\d]", token)) and (nested or not current):
            current.append(token)
        else:
            raise malformed
    if nested:
        raise malformed
    return entries, keywords
