"""The bytes of XLA's `OpSharding` message. jaxlib can read them too, but aborts on some."""

from collections import defaultdict
from collections.abc import Iterable

from shardwright.errors import InputError
from shardwright.placement.mesh import Axes, Mesh
from shardwright.placement.notations import hlo_text
from shardwright.placement.notations.tiling import Kind, Tiling
from shardwright.placement.sharding import Demand, Sharding

_TYPE, _TILES, _DEVICES, _PARTS, _LAST_IS_COPIES = 1, 3, 4, 5, 6
_GROUPS, _IOTA, _ORDER, _NAMED = 8, 9, 10, 14
_VARINT, _SIZED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}
_DEEPEST_TUPLE = 32


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """A signed 64-bit number, and where it ends."""
    number = 0
    for count, byte in enumerate(data[at : at + 10]):
        number |= (byte & 127) << 7 * count
        if byte < 128:
            return (number + 2**63) % 2**64 - 2**63, at + count + 1
    raise InputError(f"the number at byte {at} does not end")


class _Message:
    """Any protocol buffer, by field number."""

    def __init__(self, data: bytes) -> None:
        self.fields: dict[int, list[int | bytes]] = defaultdict(list)
        at = 0
        while at < len(data):
            start, (tag, at) = at, _varint(data, at)
            field, wire = divmod(tag, 8)
            if field < 1 or wire not in (_VARINT, _SIZED, *_FIXED_BYTES):
                raise InputError(f"byte {start} starts no field")
            size, at = (_FIXED_BYTES[wire], at) if wire in _FIXED_BYTES else _varint(data, at)
            if wire == _VARINT:
                self.fields[field].append(size)
                continue
            if not 0 <= size <= len(data) - at:
                raise InputError(f"the field at byte {start} runs past the end")
            if wire == _SIZED:
                self.fields[field].append(data[at : at + size])
            at += size

    def number(self, field: int) -> int:
        return next((entry for entry in self.fields[field][::-1] if isinstance(entry, int)), 0)

    def numbers(self, field: int) -> tuple[int, ...]:
        found = []
        for entry in self.fields[field]:
            at = 0
            if isinstance(entry, int):
                found.append(entry)
            while isinstance(entry, bytes) and at < len(entry):
                number, at = _varint(entry, at)
                found.append(number)
        return tuple(found)

    def strings(self, field: int) -> list[bytes]:
        return [entry for entry in self.fields[field] if isinstance(entry, bytes)]

    def each(self, field: int) -> list["_Message"]:
        return [*map(_Message, self.strings(field))]

    def one(self, field: int) -> "_Message":
        return _Message(b"".join(self.strings(field)))


def decode(data: bytes) -> Tiling:
    """Only the encoding is checked."""
    try:
        return _tiling(_Message(data), 0)
    except InputError as error:
        raise InputError(f"the OpSharding bytes {data[:40].hex(' ')} are broken: {error}") from None


def _tiling(message: _Message, depth: int) -> Tiling:
    if message.strings(_NAMED):
        return _named(message.one(_NAMED))
    kind, *groups = map(_kind, (message.number(_TYPE), *message.numbers(_GROUPS)))
    if kind is Kind.TUPLE:
        if depth > _DEEPEST_TUPLE:
            raise InputError("its tuples are nested too deeply")
        return Tiling(kind, parts=tuple(_tiling(p, depth + 1) for p in message.each(_PARTS)))
    if kind is not Kind.TILED:
        return Tiling(kind, listed=message.numbers(_DEVICES) if kind is Kind.MAXIMAL else ())
    groups += [Kind.REPLICATED] * bool(message.number(_LAST_IS_COPIES))
    tiles, listed, iota, order = map(message.numbers, (_TILES, _DEVICES, _IOTA, _ORDER))
    return Tiling(kind, tiles, listed, iota, order, tuple(groups))


def _kind(number: int) -> Kind:
    if number not in tuple(Kind):
        raise InputError(f"{number} is no type of sharding")
    return Kind(number)


def _named(message: _Message) -> Tiling:
    """Fields: 2 the mesh, 3 the dims, 5 the unreduced axes, 7 the manual ones."""
    grid = message.one(2)
    names = tuple(b"".join(axis.strings(1)).decode(errors="replace") for axis in grid.each(1))
    if not names:
        listed = grid.numbers(2)
        return Tiling(Kind.MAXIMAL if listed else Kind.REPLICATED, listed=listed)
    plain = Mesh(names, tuple(axis.number(2) for axis in grid.each(1)))
    iota = grid.one(3)
    mesh = hlo_text.ordered_mesh(plain, grid.numbers(2), iota.numbers(1), iota.numbers(2))

    def axes(references: list[_Message]) -> Axes:
        found = []
        for reference in references:
            index, part = reference.number(1), reference.one(2)
            if not 0 <= index < len(names):
                raise InputError(f"the mesh {mesh} has no axis {index}")
            suffix = f":({part.number(1)}){part.number(2)}" if reference.strings(2) else ""
            found.append(mesh.axis(names[index] + suffix))
        return tuple(found)

    dims = message.each(3)
    sharding = Sharding.of([axes(dim.each(1)) for dim in dims], axes(message.each(5)))
    open_dims = frozenset(d for d, dim in enumerate(dims) if not dim.number(2))
    return hlo_text.named_tiling(Demand(sharding, open_dims), mesh, axes(message.each(7)))


def encode(tiling: Tiling) -> bytes:
    """A single device also gets one tile, as TensorFlow writes it."""
    copies = tiling.groups == (Kind.REPLICATED,)
    lists = {
        _TILES: (1,) if tiling.kind is Kind.MAXIMAL else tiling.tiles,
        _DEVICES: tiling.listed,
        _GROUPS: () if copies else tiling.groups,
        _IOTA: tiling.iota,
        _ORDER: tiling.order or tuple(range(len(tiling.iota))),
    }
    fields = [
        (field, _sized(field, _varints(numbers))) for field, numbers in lists.items() if numbers
    ]
    fields += [(_PARTS, _sized(_PARTS, encode(part))) for part in tiling.parts]
    for field, number in ((_TYPE, int(tiling.kind)), (_LAST_IS_COPIES, int(copies))):
        fields += [(field, _varints([8 * field, number]))] * bool(number)
    return b"".join(data for _, data in sorted(fields, key=lambda pair: pair[0]))


def _sized(field: int, data: bytes) -> bytes:
    return _varints([8 * field + _SIZED, len(data)]) + data


def _varints(numbers: Iterable[int]) -> bytes:
    data = bytearray()
    for number in numbers:
        while number > 127:
            data.append(number & 127 | 128)
            number >>= 7
        data.append(number)
    return bytes(data)


def read_attribute(data: bytes) -> Tiling:
    """What an `mhlo.sharding` or `_XlaSharding` holds: text if it starts with a brace."""
    if data.lstrip().startswith(b"{"):
        return hlo_text.parse(data.decode(errors="replace"))
    return decode(data)
