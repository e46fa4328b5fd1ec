"""Sets attributes in a module's own text, which keeps its spelling, comments and locations."""

from collections.abc import Mapping, Sequence

from shardwright.syntax.tokens import Cursor, Tokens, braced

Attributes = Mapping[str, str]


def _dictionary(cursor: Cursor, new: Attributes) -> None:
    """Puts entries into the dictionary at the cursor, or else starts one there."""
    tokens, left = cursor.tokens, dict(new)
    if cursor.peek() != "{":
        tokens.replace(cursor.at, cursor.at, braced(left))
        return
    for _ in cursor.items("{"):
        first = cursor.at
        cursor.item()
        if (key := tokens.words[first].strip('"')) in left:
            tokens.replace(first, cursor.at, braced({key: left.pop(key)})[2:-1])
    if left:
        tokens.replace(
            cursor.at - 1, cursor.at - 1, ", " * (cursor.peek(-2) != "{") + braced(left)[2:-1]
        )


def set_on_op(tokens: Tokens, name: str, number: int, new: Attributes) -> None:
    """On that one of the ops with the name, which are in generic form and have no regions."""
    places = [
        i
        for i, word in enumerate(tokens.words)
        if word == f'"{name}"' and tokens.words[i + 1] == "("
    ]
    cursor = Cursor(tokens, places[number] + 1, name)
    cursor.skip("(")
    if cursor.peek() == "<":
        cursor.skip("<")
    _dictionary(cursor, new)


def set_on_function(
    tokens: Tokens, name: str, on_arguments: Sequence[Attributes], on_results: Sequence[Attributes]
) -> None:
    words = tokens.words
    for at, word in enumerate(words[:-1]):
        declares = words[at - 1] in ("func", "func.func", "private", "public", "nested")
        if declares and word in (f"@{name}", f'@"{name}"'):
            _set_in_signature(Cursor(tokens, at + 1, word), on_arguments, on_results)
        elif word == '"func.func"':
            _set_in_generic(Cursor(tokens, at + 1, word), name, on_arguments, on_results)


def _set_in_signature(
    cursor: Cursor, on_arguments: Sequence[Attributes], on_results: Sequence[Attributes]
) -> None:
    for new, _ in zip([*on_arguments, {}], cursor.items("(")):
        cursor.value()
        cursor.expect(":")
        cursor.type()
        _dictionary(cursor, new)
        cursor.item()  # its location
    if not cursor.accept("->"):
        return
    if cursor.peek() == "(":
        for new, _ in zip(on_results, cursor.items("(")):
            cursor.type()
            _dictionary(cursor, new)
    elif on_results[0]:
        first = cursor.at
        result = cursor.type()
        cursor.tokens.replace(first, cursor.at, f"({result}{braced(on_results[0])})")


def _set_in_generic(
    cursor: Cursor, name: str, on_arguments: Sequence[Attributes], on_results: Sequence[Attributes]
) -> None:
    cursor.skip("(")
    if not cursor.accept("<"):
        cursor.skip("(")
    start = cursor.at
    given = cursor.attributes()
    if given.get("sym_name") != f'"{name}"':
        return
    lists = {}
    for key, new in (("arg_attrs", on_arguments), ("res_attrs", on_results)):
        old = Cursor(Tokens(given.get(key, "[]"), cursor.tokens.source), 0, key)
        own = [old.attributes() for _ in old.items("[")] or [{}] * len(new)
        merged = (braced({**before, **after}).strip() or "{}" for before, after in zip(own, new))
        lists[key] = f"[{', '.join(merged)}]"
    cursor.at = start
    _dictionary(cursor, lists)
