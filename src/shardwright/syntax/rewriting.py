"""Between the custom syntax of dialects that jaxlib lacks, and the generic one that it reads.

On the way in, every op keeps its line. Locations are dropped, so that errors name that line.
"""

import re
from collections.abc import Callable

from shardwright.syntax import linalg, shard
from shardwright.syntax.generic import Generic
from shardwright.syntax.tokens import Cursor, Tokens, braced

_FOREIGN = re.compile(r"(shard|linalg|tosa|tf_device)\.[\w.]+")
_ENDS = ("linalg.yield", "tosa.yield", "tf_device.return")
_TOSA_ENUMS = {"mode": "resize_mode"}
_VISIBILITIES = ("private", "public", "nested")


def to_generic(text: str, source: str, is_registered: Callable[[str], bool]) -> str:
    tokens = Tokens(text, source)
    words, at = tokens.words, 0
    while at < len(words) - 1:
        word, following = words[at], words[at + 1]
        if word == "loc" and following == "(" and at + 1 in tokens.closer:
            stop = tokens.closer[at + 1] + 1
            if words[at - 1] != "=":
                tokens.replace(at, stop, "", keep_lines=True)
            at = stop
            continue
        if word == "func" and (following.startswith("@") or following in _VISIBILITIES):
            tokens.replace(at, at + 1, "func.func")  # as it was spelled until 2022
        elif word[0] == '"' and following == "(" and "." in word and not is_registered(word[1:-1]):
            _demote_properties(Cursor(tokens, at + 1, word))
        elif (
            _FOREIGN.fullmatch(word)
            and following not in ("=", ",")
            and (following != "}" or word in _ENDS)
        ):
            _rewrite(Cursor(tokens, at + 1, word), word)
        at += 1
    return tokens.edited()


def _demote_properties(cursor: Cursor) -> None:
    """jaxlib lists the attributes of an op that it does not know, but not its properties."""
    cursor.skip("(")
    if (cursor.peek(), cursor.peek(1)) != ("<", "{"):
        return
    first = cursor.at
    properties = cursor.group("<")[1:-1].strip()
    cursor.tokens.replace(first, cursor.at, "", keep_lines=True)
    if cursor.peek() == "(":
        cursor.skip("(")
    if properties and cursor.accept("{"):
        cursor.tokens.replace(cursor.at, cursor.at, properties + ", " * (cursor.peek() != "}"))
    elif properties:
        cursor.tokens.replace(cursor.at, cursor.at, f" {{{properties}}}")


def _rewrite(cursor: Cursor, name: str) -> None:
    tokens, first = cursor.tokens, cursor.at - 1
    readers = {
        "shard": shard.read,
        "linalg": linalg.read,
        "tosa": _read_tosa,
        "tf_device": _read_replicate,
    }
    op = (_read_end if name in _ENDS else readers[name.partition(".")[0]])(cursor, name)
    if op.region is None:
        body = f" ({{ {op.body} }})" if op.body else ""
        tokens.replace(first, cursor.at, f"{op.head}{body}{op.tail}", keep_lines=True)
    else:
        opens, closes = op.region
        tokens.replace(first, opens + 1, f"{op.head} ({{{op.opening}", keep_lines=True)
        tokens.replace(closes, cursor.at, f"}}){op.tail}", keep_lines=True)


def _read_end(cursor: Cursor, name: str) -> Generic:
    op = Generic(name, attributes=cursor.attributes(), operands=cursor.values())
    if op.operands:
        cursor.expect(":")
        op.operand_types = cursor.types()
    return op


def _read_tosa(cursor: Cursor, name: str) -> Generic:
    op = Generic(name, cursor.values())
    op.attributes = {
        key: f"#tosa.{_TOSA_ENUMS.get(key, key)}<{text}>"
        if re.fullmatch(r"[A-Z][A-Z_\d]+", text)
        else text
        for key, text in cursor.attributes().items()
    }
    op.read_signature(cursor)
    return op


def _read_replicate(cursor: Cursor, name: str) -> Generic:
    """`tf_device.replicate([%a, %b] as %x: T, %c as %y: T) {n = 2 : i32} { ... }`"""
    if name != "tf_device.replicate":
        cursor.at -= 1
        raise cursor.error("the generic form, which `--mlir-print-op-generic` prints")
    op, arguments = Generic(name), []
    for _ in cursor.items("(") if cursor.peek() == "(" else ():
        values = (
            [cursor.value() for _ in cursor.items("[")]
            if cursor.peek() == "["
            else [cursor.value()]
        )
        cursor.expect("as")
        argument = cursor.value()
        cursor.expect(":")
        arguments.append(f"{argument}: {(given := cursor.type())}")
        for value in values:
            op.add(value, given)
    op.attributes = cursor.attributes()
    count = re.match(r"\d{1,5}\b", op.attributes.get("n", ""))
    if not count:
        raise cursor.error("the number of replicas, as in {n = 2 : i32}")
    op.region = (cursor.at, cursor.skip("{"))
    op.opening = f" ^bb0({', '.join(arguments)}):" if arguments else ""
    tokens, at = cursor.tokens, op.region[0] + 1
    while at < op.region[1] and tokens.words[at].strip('"') != "tf_device.return":
        at = tokens.closer.get(at, at) + 1
    if at < op.region[1]:
        read = Generic.read if tokens.words[at].startswith('"') else _read_end
        returned = read(Cursor(tokens, at + 1, "tf_device.return"), "").operand_types
        op.result_types = [each for each in returned for _ in range(int(count[0]))]
    return op


def to_custom(text: str) -> str:
    """For what jaxlib has printed, with each op of these dialects as `mlir-opt` would print it."""
    tokens = Tokens(text, "the output")
    for at, word in enumerate(tokens.words[:-1]):
        name = word[1:-1]
        if word[0] == '"' and tokens.words[at + 1] == "(" and _FOREIGN.fullmatch(name):
            cursor = Cursor(tokens, at + 1, name)
            _write(Generic.read(cursor, name), tokens, at, cursor.at)
    return tokens.edited()


def _write(op: Generic, tokens: Tokens, first: int, stop: int) -> None:
    operands = f" {', '.join(op.operands)}" if op.operands else ""
    if op.name in _ENDS:
        types = f" : {', '.join(op.operand_types)}" if op.operands else ""
        tokens.replace(first, stop, f"{op.name}{operands}{types}")
    elif op.name in shard.NAMES:
        tokens.replace(first, stop, shard.write(op))
    elif op.name.startswith("tosa.") and op.name != "tosa.const" and not op.region:
        bare = {
            key: re.sub(r"^#tosa\.\w+<(\w+)>$", r"\1", text) for key, text in op.attributes.items()
        }
        tokens.replace(first, stop, f"{op.name}{operands}{braced(bare)} : {op.signature}")
    elif op.name.startswith("linalg."):
        opens, closes = op.region or (0, 0)
        label = Cursor(tokens, opens + 2, op.name)
        sides = linalg.write(op, label.group("(") if op.region and label.peek() == "(" else "")
        if sides and op.region:
            # Only `linalg.generic` keeps the label of its block.
            kept = opens + 1 if op.name == "linalg.generic" else label.at + 1
            tokens.replace(first, kept, f"{sides[0]} {{")
            tokens.replace(closes, stop, f"}}{sides[1]}")
        elif sides:
            tokens.replace(first, stop, "".join(sides))
