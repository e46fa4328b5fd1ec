"""Lowers the actions of a per-device program to the shard dialect."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from shardwright.hardware.costs import Collective
from shardwright.ir.builder import array
from shardwright.ir.carries import NESTED
from shardwright.ir.program import Block, signature
from shardwright.ir.types import TensorType, ValueId
from shardwright.placement.mesh import Axes
from shardwright.placement.notations.shard_ops import REDUCTIONS, result_shape
from shardwright.placement.record import LocalStep
from shardwright.placement.sharding import Size
from shardwright.placement.windows import Part, Window
from shardwright.spmd.program import ActionOp, Exchange, Halos, Transfer
from shardwright.spmd.tensor_builder import TensorBuilder, axis_lists
from shardwright.syntax.tokens import quoted

Pairs = Sequence[tuple[int, int]]

# Each op's name, and the attributes for the dim that its axes leave and the dim that they join.
_OPS: dict[object, tuple[str, str, str]] = {
    Collective.ALL_GATHER: ("all_gather", "gather_axis", ""),
    Collective.ALL_REDUCE: ("all_reduce", "", ""),
    Collective.ALL_TO_ALL: ("all_to_all", "concat_axis", "split_axis"),
    Collective.REDUCE_SCATTER: ("reduce_scatter", "", "scatter_axis"),
    LocalStep.SLICE: ("all_slice", "", "slice_axis"),
}


class ShardCollectives:
    def __init__(self, builder: TensorBuilder) -> None:
        self._builder = builder

    def block(self, block: Block) -> Block:
        builder = self._builder
        with builder.block(block.arguments) as lowered:
            for op in block.ops:
                builder.location = op.location
                if isinstance(op, ActionOp):
                    builder.bind(
                        op.results[0], builder.cast(self._action(op), op.signature.results[0])
                    )
                elif op.name in NESTED:
                    builder.ops.append(replace(op, regions=tuple(map(self.block, op.regions))))
                else:
                    builder.ops.append(op)
        return lowered

    def _action(self, op: ActionOp) -> ValueId:
        action, (piece, *base) = op.action, op.operands
        if isinstance(action, Transfer):
            return self._transfer(action, piece)
        if isinstance(action, Halos):
            return self._halos(action, piece)
        assert isinstance(action, Exchange)
        if action.identity:
            base = [self._builder.identity(action.identity, self._builder.types[piece].dtype)]
        for window in action.windows:
            piece = self._window(window, piece, next(iter(base), None))
        return piece

    def _collective(
        self, name: str, operands: Sequence[ValueId], axes: Axes, **attributes: str
    ) -> ValueId:
        builder, given = self._builder, self._builder.types[operands[0]]
        grid, numbers = builder.on_grid(axes)
        attributes |= {"grid": f"@{quoted(grid.name)}", "grid_axes": array(numbers, "i16")}
        shape = result_shape(signature(name, attributes, (), ()), given, grid.group_size(numbers))
        return builder.op(f"shard.{name}", operands, given.with_shape(shape), **attributes)

    def _transfer(self, action: Transfer, piece: ValueId) -> ValueId:
        builder, hop, given = self._builder, action.hop, self._builder.types[piece]
        if hop.kind is Collective.PERMUTE:
            return self._permute(piece, hop.axes, action.pairs)
        if hop.kind is LocalStep.MASK:
            neutral = builder.filled(
                builder.sizes(piece), given.dtype, builder.identity(action.combiner, given.dtype)
            )
            keeps = builder.equals(builder.position(hop.axes), action.keeper)
            return self._choose(keeps, lambda: piece, lambda: neutral, given)
        name, *keys = _OPS[hop.kind]
        attributes = {
            key: f"{dim} : index" for key, dim in zip(keys, (hop.from_dim, hop.to_dim)) if key
        }
        if "reduce" in name and action.combiner != "add":
            kind = next(
                kind for kind, combiner in REDUCTIONS.items() if combiner == action.combiner
            )
            attributes["reduction"] = f"#shard<partial {kind}>"
        return self._collective(name, [piece], hop.axes, **attributes)

    def _choose(
        self,
        flag: ValueId,
        then: Callable[[], ValueId],
        otherwise: Callable[[], ValueId],
        result: TensorType,
    ) -> ValueId:
        builder, branches = self._builder, []
        for branch in (then, otherwise):
            with builder.block() as block:
                builder.end([branch()])
            branches.append(block)
        return builder.add("scf.if", [flag], [result], regions=branches)[0]

    def _permute(self, piece: ValueId, axes: Axes, pairs: Pairs) -> ValueId:
        """A shift where one serves. Otherwise devices send and receive, in an order that cannot
        deadlock even if a send waits for its receiver. One that gets nothing keeps its piece.
        """
        builder, given = self._builder, self._builder.types[piece]
        distances = {receiver - sender for sender, receiver in pairs}
        if len(axes) == len(distances) == 1:
            along = f"{builder.on_grid(axes)[1][0]} : index"
            return self._collective(
                "shift", [piece], axes, shift_axis=along, offset=f"{distances.pop()} : i64"
            )
        targets = {sender: receiver for sender, receiver in pairs if sender != receiver}
        sources = {receiver: sender for sender, receiver in targets.items()}
        early = _receive_first(targets)

        def talk(
            name: str, key: str, peers: dict[int, int], who: set[int], kept: ValueId
        ) -> ValueId:
            def speak() -> ValueId:
                numbers, values = builder.mixed(builder.coordinates(axes, peers))
                return self._collective(name, [piece, *values], axes, **{key: numbers})

            if not who:
                return kept
            takes_part = builder.by_position(axes, dict.fromkeys(who, 1), otherwise=0)
            return (
                speak()
                if takes_part == 1
                else self._choose(builder.equals(takes_part, 1), speak, lambda: kept, given)
            )

        arrived = talk("recv", "source", sources, early, piece)
        talk("send", "destination", targets, set(targets), piece)
        return talk("recv", "source", sources, set(sources) - early, arrived)

    def _window(self, window: Window, piece: ValueId, base: ValueId | None) -> ValueId:
        builder, dim, axes = self._builder, window.dim, window.axes
        dtype = builder.types[piece].dtype
        if base is None or not builder.types[base].is_tensor:
            length = builder.per_device(axes, window.lengths)
            base = builder.filled(builder.sizes(piece, {dim: length}), dtype, base)
        for move in window.moves:
            senders = {part.sender: part for part in move.parts}
            receivers = {part.receiver: part for part in move.parts}

            def box(parts: dict[int, Part], field: str) -> tuple[dict[int, Size], dict[int, Size]]:
                starts = {place: getattr(part, field) for place, part in parts.items()}
                cells = {place: part.cells for place, part in parts.items()}
                return {dim: builder.by_position(axes, starts, 0)}, {
                    dim: builder.by_position(axes, cells, 0)
                }

            part = builder.extract(piece, *box(senders, "take"))
            places, counts = box(receivers, "place")
            if not move.is_local:
                if builder.types[part].shape[dim] != move.width:
                    part = builder.insert(
                        part, builder.filled(builder.sizes(part, {dim: move.width}), dtype), {}
                    )
                part = builder.extract(self._permute(part, axes, move.pairs), {}, counts)
            base = builder.insert(part, base, places)
        return base

    def _halos(self, action: Halos, piece: ValueId) -> ValueId:
        builder, (source, target) = self._builder, action
        changed = [
            d for d in range(len(source.dims)) if source.extent(d).halo != target.extent(d).halo
        ]
        old, new = ({d: halo for d in changed if (halo := each.extent(d).halo)} for each in action)
        cores = {
            d: builder.arithmetic("subi", builder.size(piece, d), builder.total(*old[d]))
            for d in old
        }
        core = builder.extract(piece, {d: halo[0] for d, halo in old.items()}, cores)
        if not new:
            return core
        grown = builder.sizes(core, {d: builder.total(builder.size(core, d), *new[d]) for d in new})
        buffer = builder.filled(grown, builder.types[core].dtype)
        buffer = builder.insert(core, buffer, {d: halo[0] for d, halo in new.items()})
        grid, numbers = builder.on_grid(tuple(target.dims[d][0] for d in new))
        along = dict(zip(new, numbers))
        sizes, values = builder.mixed([cells for halo in new.values() for cells in halo], "i64")
        return builder.op(
            "shard.update_halo",
            [buffer, *values],
            builder.types[buffer],
            grid=f"@{quoted(grid.name)}",
            split_axes=axis_lists([[along[d]] if d in along else [] for d in range(max(new) + 1)]),
            static_halo_sizes=sizes,
        )


def _receive_first(targets: dict[int, int]) -> set[int]:
    """One device of each cycle."""
    chosen, seen = set(), set()
    for first in targets:
        device = first
        while device in targets and device not in seen:
            seen.add(device)
            device = targets[device]
            if device == first:
                chosen.add(first)
    return chosen
