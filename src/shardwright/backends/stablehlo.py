"""Writes a planned program as StableHLO that XLA can partition in only one way.

Every result gets a `sdy.sharding_constraint`, so XLA's partitioner has only to shrink shapes.
What it would otherwise decide for itself goes into small `sdy.manual_computation` islands: each
reshard with its collectives, each op on partial sums, and the ops that it is known to gather for.
A partial sum travels between islands with one more leading dim, which holds a term per device.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from shardwright.backends.collectives import Collectives
from shardwright.backends.local_ops import local_op
from shardwright.backends.mlir_text import Text, Value, declared, quoted, types_of
from shardwright.ir.program import (
    BARRIER,
    CONSTANT,
    CONSTRAINT,
    CONTROL_FLOW,
    RETURN,
    Block,
    Op,
    Program,
)
from shardwright.ir.rules.elementwise import ELEMENTWISE
from shardwright.ir.schedule import TOP, Schedule
from shardwright.ir.types import TensorType, ValueId
from shardwright.placement.annotations import write_sdy
from shardwright.placement.demands import MANUAL_REGION
from shardwright.placement.mesh import ways
from shardwright.placement.record import MeshPlacement, Strategy
from shardwright.placement.sharding import Sharding

LOOP_TAG = "while#"  # followed by the op's number, in a loop's name
_MESH = "shardwright_mesh"
_LEFT_TO_XLA = ELEMENTWISE | {
    f"stablehlo.{name}"
    for name in """bitcast_convert broadcast_in_dim concatenate constant dot_general dynamic_slice
    dynamic_update_slice iota pad reduce reshape reverse slice transpose""".split()
}


def write_planned(schedule: Schedule, placement: MeshPlacement, standalone: bool = True) -> str:
    """A `standalone` module also declares its boundary's shardings, names and donation."""
    return _Writer(schedule, placement).module(standalone)


def write_unsharded(program: Program) -> str:
    text = Text()
    arguments = [text.value(argument.type) for argument in program.arguments]
    text.copy_block(program.body, arguments, "func.return", {}, program.types)
    results = types_of([result.type for result in program.results])
    head = f"func.func public @main({declared(arguments)}) -> ({results}) {{"
    return "\n".join([*text.aliases(), "module {", head, *text.lines, "}", *program.symbols, "}"])


def _carrier(whole: TensorType, sharding: Sharding) -> TensorType:
    return whole.with_shape((ways(sharding.partial), *whole.shape)) if sharding.partial else whole


def _sdy(sharding: Sharding) -> str:
    return write_sdy((sharding.partial,) * bool(sharding.partial) + sharding.dims, _MESH)


class _Writer:
    def __init__(self, schedule: Schedule, placement: MeshPlacement) -> None:
        self._schedule, self._placement, self._program = schedule, placement, schedule.program
        self._text = Text()
        self._collectives = Collectives(self._text, placement.mesh)
        self._values: dict[ValueId, Value] = {}
        self._shardings: dict[Value, Sharding] = {}
        self._scalars: dict[Value, Op] = {}  # constants, which an island makes for itself
        self._copies: dict[int, Value] = {}
        self._repeats: Counter[object] = Counter()
        self._early: dict[ValueId, list[int]] = defaultdict(list)
        self._late: dict[int, list[int]] = defaultdict(list)
        self._reads = placement.reads()
        for number, reshard in enumerate(placement.reshards):
            waiting = (
                self._early[reshard.value] if reshard.before is None else self._late[reshard.before]
            )
            waiting.append(number)

    def module(self, standalone: bool) -> str:
        program, placement, text = self._program, self._placement, self._text
        arguments = [text.value(argument.type) for argument in program.arguments]
        self._define(program.body.arguments, arguments, placement.arguments)
        self._block(program.body, 0)
        inputs = [declared([argument]) for argument in arguments]
        outputs = [result.type.mlir() for result in program.results]
        if standalone:
            self._declare_boundary(inputs, outputs)
        mesh = placement.mesh
        axes = ", ".join(f"{quoted(name)}={size}" for name, size in zip(mesh.names, mesh.sizes))
        counts = f"mhlo.num_partitions = {mesh.device_count} : i32, mhlo.num_replicas = 1 : i32"
        return "\n".join(
            [
                *text.aliases(),
                f"module @planned attributes {{{counts}}} {{",
                f"  sdy.mesh @{_MESH} = <[{axes}]>",
                f"  func.func public @main({', '.join(inputs)}) -> ({', '.join(outputs)}) {{",
                *text.lines,
                "  }",
                *program.symbols,
                "}\n",
            ]
        )

    def _declare_boundary(self, inputs: list[str], outputs: list[str]) -> None:
        program, placement = self._program, self._placement
        aliases = {
            result.replaces: index
            for index, (result, sharding) in enumerate(zip(program.results, placement.results))
            if result.replaces is not None and placement.arguments[result.replaces] == sharding
        }
        for index, (argument, sharding) in enumerate(zip(program.arguments, placement.arguments)):
            marks = [f"sdy.sharding = #sdy.sharding{_sdy(sharding)}"] * argument.type.is_tensor
            if argument.donated and index in aliases:
                marks.append(f"tf.aliasing_output = {aliases[index]} : i32")
            elif argument.donated:
                marks.append("jax.buffer_donor = true")
            inputs[index] += f" {{{', '.join(marks)}}} loc({quoted(argument.name)})"
        for index, (result, sharding) in enumerate(zip(program.results, placement.results)):
            marks = [f"sdy.sharding = #sdy.sharding{_sdy(sharding)}"] * result.type.is_tensor
            outputs[index] += (
                f" {{{', '.join([f'jax.result_info = {quoted(result.name)}', *marks])}}}"
            )

    def _constrain(self, value: Value, sharding: Sharding) -> Value:
        if value.type.rank:
            pinned = self._text.value(value.type)
            constraint = f"sdy.sharding_constraint {value.name} {_sdy(sharding)}"
            self._text.line(
                f"{pinned.name} = {constraint} : {value.type.mlir()} {self._text.located()}"
            )
            value = pinned
        self._shardings[value] = sharding
        return value

    def _define(
        self, ids: Sequence[ValueId], values: Sequence[Value], shardings: Sequence[Sharding]
    ) -> None:
        for value_id, value, sharding in zip(ids, values, shardings):
            self._values[value_id] = self._constrain(value, sharding)
            for number in self._early.get(value_id, ()):
                self._reshard(number)

    def _block(self, block: Block, index: int) -> None:
        for op in block.ops:
            self._text.location = op.location
            for number in self._late.get(index, ()):
                self._reshard(number)
            operands = [
                self._copies[self._reads[index, i]]
                if (index, i) in self._reads
                else self._values[v]
                for i, v in enumerate(op.operands)
            ]
            strategy = self._placement.strategies[index]
            self._define(op.results, self._op(index, op, operands, strategy), strategy.results)
            index = self._schedule.last[index] + 1

    def _op(self, index: int, op: Op, operands: list[Value], strategy: Strategy) -> list[Value]:
        text, signature, types = self._text, op.signature, self._program.types
        carriers = [_carrier(*pair) for pair in zip(signature.results, strategy.results)]
        if op.name == RETURN:
            return text.ops(
                "func.return" if self._schedule.owner[index] == TOP else "stablehlo.return",
                operands,
                [],
            )
        if op.name == CONSTRAINT:
            return operands
        if op.name in CONTROL_FLOW:
            return self._control_flow(index, op, operands, carriers)
        shardings = strategy.operands + strategy.results
        if op.name == CONSTANT and shardings[0].partial:
            return [text.constant(0, carriers[0])]
        if signature.attributes.get("has_side_effect") == "true" and not any(
            s.axes for s in shardings
        ):
            # As JAX does for a callback, one device runs it, so that its effect happens once.
            once = ", ".join(["<mesh<[], device_ids=[0]>, []>"] * max(len(carriers), 1))
            attributes = {
                **signature.attributes,
                "sdy.sharding": f"#sdy.sharding_per_value<[{once}]>",
            }
            return text.copy(op, operands, carriers, attributes, self._values, types)
        plain = op.name in _LEFT_TO_XLA and not any(s.partial for s in shardings)
        if plain or op.name in (BARRIER, MANUAL_REGION) or not any(s.axes for s in shardings):
            results = text.copy(op, operands, carriers, signature.attributes, self._values, types)
            if op.name == CONSTANT and not carriers[0].rank:
                self._scalars[results[0]] = op
            return results
        return self._island(
            list(zip(operands, signature.operands)),
            list(zip(strategy.results, signature.results)),
            lambda pieces: local_op(text, self._collectives, op, strategy, pieces, types),
        )

    def _control_flow(
        self, index: int, op: Op, operands: list[Value], carriers: list[TensorType]
    ) -> list[Value]:
        text, first = self._text, index + 1
        text.location = replace(op.location, scope=f"{op.location.scope}/{LOOP_TAG}{index}")
        pending = text.begin(op.name, operands, carriers)
        for block in op.regions:
            arguments = text.region(carriers if block.arguments else [], first=first == index + 1)
            self._define(block.arguments, arguments, self._placement.strategies[index].results)
            self._block(block, first)
            for _ in block.ops:
                first = self._schedule.last[first] + 1
        return text.end(pending, op.signature.attributes)

    def _reshard(self, number: int) -> None:
        reshard, text = self._placement.reshards[number], self._text
        whole = self._program.types[reshard.value]
        value = (
            self._values[reshard.value] if reshard.source is None else self._copies[reshard.source]
        )
        source, target = self._shardings[value], reshard.hops[-1].result
        # XLA would merge two equal collectives, and keep the result alive between their users.
        key = (value, reshard.hops[0])
        for _ in range(self._repeats[key]):
            value = self._constrain(text.ops(BARRIER, [value], [value.type])[0], source)
        self._repeats[key] += 1

        def route(pieces: list[Value]) -> list[Value]:
            piece, now = pieces[0], source
            for hop in reshard.hops:
                piece, now = self._collectives.hop(piece, now, hop, whole), hop.result
            return [piece]

        (self._copies[number],) = self._island([(value, whole)], [(target, whole)], route)
        self._shardings[self._copies[number]] = target

    def _island(
        self,
        operands: list[tuple[Value, TensorType]],
        results: list[tuple[Sharding, TensorType]],
        body: Callable[[list[Value]], list[Value]],
    ) -> list[Value]:
        text = self._text
        passed = [(v, self._shardings[v], whole) for v, whole in operands if v not in self._scalars]
        pending = text.begin(
            MANUAL_REGION, [v for v, _, _ in passed], [_carrier(t, s) for s, t in results]
        )
        arguments = iter(text.region([_local_carrier(whole, s) for _, s, whole in passed]))
        pieces = [
            text.op("constant", [], whole, **self._scalars[value].signature.attributes)
            if value in self._scalars
            else text.reshape(next(arguments), self._shardings[value].local(whole).shape)
            for value, whole in operands
        ]
        made = [
            text.reshape(v, _local_carrier(t, s).shape) for v, (s, t) in zip(body(pieces), results)
        ]
        text.ops("sdy.return", made, [])
        sides = ([s for _, s, _ in passed], [s for s, _ in results])
        given, taken = (
            f"#sdy.sharding_per_value<[{', '.join(map(_sdy, side))}]>" for side in sides
        )
        axes = f"#sdy<manual_axes{{{', '.join(map(quoted, self._placement.mesh.names))}}}>"
        return text.end(
            pending, {"in_shardings": given, "out_shardings": taken, "manual_axes": axes}
        )


def _local_carrier(whole: TensorType, sharding: Sharding) -> TensorType:
    piece = sharding.local(whole)
    return piece.with_shape((1, *piece.shape)) if sharding.partial else piece
