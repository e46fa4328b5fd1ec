"""Turns each annotated function of a module in the shard dialect into a program with notes."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from shardwright.errors import InputError
from shardwright.frontends.shape_checks import check_shapes
from shardwright.frontends.shard_checks import check_shard_ops
from shardwright.ir.builder import Builder, array
from shardwright.ir.carries import NESTED
from shardwright.ir.module import CALL, Function, Module, symbol
from shardwright.ir.program import CONSTRAINT, GROUP, Argument, Block, Op, Program, Result
from shardwright.ir.rules.linalg import COUNTED_LOOPS
from shardwright.ir.rules.tensor_ops import known_operand
from shardwright.ir.types import ValueId
from shardwright.placement.mesh import Mesh
from shardwright.placement.notations import shard_dialect, shard_ops
from shardwright.placement.notations.shard_dialect import Grid
from shardwright.placement.notes import Notes
from shardwright.placement.sharding import Demand, RunTime, Sharding, Size

_COMBINERS = {
    **dict.fromkeys(("arith.addf", "arith.addi"), "add"),
    **dict.fromkeys(("arith.mulf", "arith.muli"), "multiply"),
    **dict.fromkeys(("arith.maximumf", "arith.maxnumf", "arith.maxsi"), "maximum"),
    **dict.fromkeys(("arith.minimumf", "arith.minnumf", "arith.minsi"), "minimum"),
    **{f"arith.{name}i": name for name in ("and", "or", "xor")},
}
_READS_CONSTANTS = ("tensor.dim", "tosa.pad", "tosa.slice")

Values = dict[ValueId, ValueId]


@dataclass(frozen=True)
class ShardModule:
    """A function with no annotations, such as a per-device one, is not among the `annotated`."""

    module: Module
    grids: dict[str, Grid]
    annotated: dict[str, tuple[Program, Notes]]


def read_shard_module(module: Module) -> ShardModule:
    grids = shard_ops.grids_of(module)
    check_shard_ops(module, grids)
    annotated = {
        name: _Copier(module, grids).copy(function)
        for name, function in module.functions.items()
        if any(op.name == shard_ops.SHARD for op in _reachable(module, function))
    }
    return ShardModule(module, grids, annotated)


def _callee(module: Module, op: Op) -> Function | None:
    return (
        module.functions.get(symbol(op.signature.attributes["callee"])) if op.name == CALL else None
    )


def _reachable(module: Module, function: Function) -> list[Op]:
    functions, ops = [function], []
    for each in functions:
        for op in each.body.walk():
            ops.append(op)
            if (callee := _callee(module, op)) and callee not in functions:
                functions.append(callee)
    return ops


def joint_mesh(grids: Mapping[str, Grid]) -> Mesh:
    meshes = [grid.mesh for grid in grids.values()] or [Mesh.of_shape((1,))]
    names = tuple(name for mesh in meshes for name in mesh.names)
    sizes = tuple(size for mesh in meshes for size in mesh.sizes)
    return Mesh(names, sizes, run_time=frozenset().union(*(mesh.run_time for mesh in meshes)))


class _Copier:
    """Inlines calls, and numbers values in the order of their definition."""

    def __init__(self, module: Module, grids: Mapping[str, Grid]) -> None:
        self._module, self._all_grids = module, grids
        self._builder = Builder([])
        self._made_by: dict[ValueId, Op] = {}
        self._calling: list[Function] = []
        self._opaque: list[str] = []  # the ops around this one, other than loops and branches
        self._notes: dict[ValueId, list[tuple[Op, bool]]] = defaultdict(list)
        self._demands: dict[ValueId, Demand] = {}
        self._grids: dict[str, Grid] = {}

    def copy(self, function: Function) -> tuple[Program, Notes]:
        self._calling.append(function)
        body, types = self._block(function.body, {}), self._builder.types
        arguments = tuple(Argument(f"argument {i}", types[v]) for i, v in enumerate(body.arguments))
        results = tuple(
            Result(f"result {i}", types[v]) for i, v in enumerate(body.ops[-1].operands)
        )
        program = Program(self._module.source, arguments, results, body, types, name=function.name)
        by_axis = {name: grid for grid in self._grids.values() for name in grid.mesh.names}
        notes = Notes(joint_mesh(self._grids), self._demands, grids=by_axis)
        for value, on_value in self._notes.items():
            self._apply(notes, value, on_value)
        return program, notes

    def _apply(self, notes: Notes, value: ValueId, on_value: list[tuple[Op, bool]]) -> None:
        """A producer's note is the value's own sharding. So is its users', if they all agree."""
        demands = {op: notes.on_values[op.results[0]] for op, _ in on_value}
        own = [op for op, for_users in on_value if not for_users]
        notes.for_users.update(op.results[0] for op, for_users in on_value if for_users)
        for op in own[1:]:
            if demands[op] != demands[own[0]]:
                raise InputError(
                    f"{op.location}: this value already has another sharding from its producer, at "
                    f"{own[0].location}. One of the two needs annotate_for_users"
                )
        if value not in notes.on_values and (own or len(set(demands.values())) == 1):
            notes.on_values[value] = demands[(own or list(demands))[0]]
            notes.by_producer.update([value] * bool(own))

    def _block(self, block: Block, values: Values) -> Block:
        builder = self._builder
        arguments = [builder.new(self._module.types[value]) for value in block.arguments]
        values.update(zip(block.arguments, arguments))
        with builder.block(arguments) as copied:
            self._ops(block.ops, values)
        return copied

    def _ops(self, ops: list[Op], values: Values) -> None:
        for op in ops:
            self._builder.location = op.location
            operands = [values[value] for value in op.operands]
            if op.name in shard_ops.COMMUNICATING:
                raise InputError(
                    f"{op.location}: {op.name} belongs to a per-device program, but "
                    f"@{self._calling[0].name} also has annotations, which are on whole tensors"
                )
            callee = _callee(self._module, op)
            if callee:
                results = self._inline(op, callee, operands)
            elif op.name == shard_ops.SHARD:
                results = (self._annotate(op, *operands[:2]),)
            else:
                results = self._op(op, operands, values)
            values.update(zip(op.results, results))

    def _inline(self, call: Op, callee: Function, operands: list[ValueId]) -> tuple[ValueId, ...]:
        if callee in self._calling:
            raise InputError(f"{call.location}: the function {callee.name} calls itself")
        self._calling.append(callee)
        values = dict(zip(callee.body.arguments, operands))
        self._ops(callee.body.ops[:-1], values)
        self._calling.pop()
        return tuple(values[value] for value in callee.body.ops[-1].operands)

    def _constrain(self, value: ValueId, demand: Demand, attributes: Mapping[str, str]) -> Op:
        builder = self._builder
        (result,) = builder.add(CONSTRAINT, [value], [builder.types[value]], attributes)
        self._demands[result] = demand
        return builder.ops[-1]

    def _annotate(self, op: Op, value: ValueId, sharding: ValueId) -> ValueId:
        whole, source = self._builder.types[value], self._made_by.get(sharding)
        if self._opaque:
            raise InputError(
                f"{op.location}: annotations can stand in scf.for, scf.if and scf.while, but not "
                f"in {self._opaque[-1]}"
            )
        if source and source.name == shard_ops.GET_SHARDING:
            (model,) = source.operands
            if self._builder.types[model].shape != whole.shape:
                raise InputError(
                    f"{op.location}: {whole} cannot take the sharding of a tensor of another shape"
                )
            group, free = {GROUP: str(model)}, Demand.anything(whole.rank)
            self._constrain(model, free, group)
            return self._constrain(value, free, group).results[0]
        if not source or source.name != shard_ops.SHARDING:
            raise InputError(
                f"{op.location}: the sharding must come from shard.sharding or shard.get_sharding"
            )
        grid = shard_ops.grid_of(source.signature, self._all_grids)
        self._grids[grid.name] = grid
        try:
            read = shard_dialect.read(shard_ops.written_by(source, self._size), grid, whole)
        except InputError as error:
            elsewhere = f" (the sharding is at {source.location})" * (
                source.location != op.location
            )
            raise InputError(f"{op.location}: {error}{elsewhere}") from None
        note = self._constrain(value, Demand(read), {})
        self._notes[value].append((note, "annotate_for_users" in op.signature.attributes))
        return note.results[0]

    def _integers(self, value: ValueId) -> list[int]:
        """Those of a constant; else none."""
        op = self._made_by.get(value)
        if not op or op.name not in ("arith.constant", "tosa.const_shape"):
            return []
        text = op.signature.attributes.get("value") or op.signature.attributes.get("values", "")
        found = re.fullmatch(
            r"(?:dense<)?\[?([-\d, ]+)\]?>? : (?:tensor<(\d+)x)?(?:i\d+|index)>?", text
        )
        numbers = [int(number) for number in found[1].split(",")] if found else []
        return numbers * int(found[2] or 1) if found and len(numbers) == 1 else numbers

    def _size(self, value: ValueId) -> Size:
        return next(iter(self._integers(value)), RunTime(value))

    def _op(self, op: Op, operands: list[ValueId], values: Values) -> tuple[ValueId, ...]:
        builder, attributes = self._builder, dict(op.signature.attributes)
        if op.name.startswith("stablehlo."):
            raise InputError(
                f"{op.location}: {op.name} takes its shardings from sdy or mhlo.sharding, not "
                "from the shard dialect"
            )
        if op.name in _READS_CONSTANTS and len(operands) > 1:
            attributes[known_operand(1)] = array(self._integers(operands[1]))
        is_opaque = bool(op.regions) and op.name not in NESTED
        inside = self._capturing(op, values) if is_opaque and not self._opaque else values
        self._opaque += [op.name] * is_opaque
        regions = [self._block(region, inside) for region in op.regions]
        del self._opaque[len(self._opaque) - is_opaque :]
        inner = [each for region in regions for each in region.walk()]
        if op.name.startswith("linalg.") and inner:
            counted = (
                each.signature.number("dim") for each in inner if each.name == "linalg.index"
            )
            attributes[COUNTED_LOOPS] = array(counted)
        builder.location = op.location
        combiner = _combiner(op.name, regions[0]) if regions else None
        results = builder.add(
            op.name, operands, op.signature.results, attributes, regions, combiner
        )
        self._made_by.update(dict.fromkeys(results, builder.ops[-1]))
        check_shapes(builder.ops[-1])
        return results

    def _capturing(self, op: Op, values: Values) -> Values:
        """A body may read any element of a tensor from outside, so it gets a replicated copy."""
        used = (
            value for region in op.regions for inner in region.walk() for value in inner.operands
        )
        inside = dict(values)
        for value in dict.fromkeys(used):
            if value in values and (rank := self._module.types[value].rank):
                note = self._constrain(values[value], Demand(Sharding.replicated(rank)), {})
                inside[value] = note.results[0]
        return inside


def _combiner(name: str, body: Block) -> str | None:
    """How a linalg body folds into its output, if it does nothing else with it; or `constant`
    for a pad whose value does not depend on the place.
    """
    *ops, end = body.ops
    if name == "tensor.pad":
        is_constant = all(op.name == "arith.constant" for op in ops)
        return "constant" if is_constant and end.operands[0] not in body.arguments else None
    readers = [op for op in body.walk() for value in op.operands if (value,) == body.arguments[-1:]]
    if name.startswith("linalg.") and len(readers) == 1 and readers[0].results == end.operands:
        return _COMBINERS.get(readers[0].name)
    return None
