"""StableHLO's ops as one device runs them.

Shapes are static, so a short piece is padded. The padding holds anything, even NaN, and is
blanked with the right identity where an op would fold it into a result.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

from shardwright.ir.builder import array, matrix
from shardwright.ir.program import BARRIER, CONSTANT, Op, Signature, signature
from shardwright.ir.rules import rule_of
from shardwright.ir.rules.along_dims import padding
from shardwright.ir.rules.contraction import convolution_dims
from shardwright.ir.rules.factors import FactorKind
from shardwright.ir.rules.indexing import indexing
from shardwright.ir.types import TensorType, ValueId
from shardwright.placement.demands import MANUAL_REGION
from shardwright.placement.mesh import ways
from shardwright.placement.record import Strategy
from shardwright.placement.sharding import Sharding
from shardwright.placement.windows import (
    Sliding,
    Window,
    fetches_of,
    own_cells,
    recut,
    slidings,
    widened,
)
from shardwright.spmd.hlo_builder import HloBuilder
from shardwright.spmd.lookups import Lookup, first_cell, split_rows
from shardwright.spmd.program import Exchange, act

_GATHER, _SCATTER = "stablehlo.gather", "stablehlo.scatter"
_CONVOLUTION, _CONCATENATE = "stablehlo.convolution", "stablehlo.concatenate"
_KNOW_THEIR_SIZES = {"chlo.scan", _CONVOLUTION, _GATHER, _SCATTER} | {
    f"stablehlo.{name}" for name in ("constant", "dynamic_slice", "fft", "iota", "slice")
}


class StableHloOps:
    def __init__(self, types: list[TensorType]) -> None:
        self.builder = self._hlo = HloBuilder(types)

    def piece_type(self, sharding: Sharding, whole: TensorType) -> TensorType:
        return sharding.local(whole)

    def is_plain(self, op: Signature, strategy: Strategy) -> bool:
        if op.name == MANUAL_REGION or not any(any(s.dims) for s in sum(strategy, ())):
            return op.name != MANUAL_REGION
        return not (op.name in _KNOW_THEIR_SIZES or slidings(op, strategy) or _blanks(op, strategy))

    def recut(
        self, piece: ValueId, source: Sharding, target: Sharding, whole: TensorType
    ) -> ValueId:
        return self._exchange(Exchange(recut(source, target, whole.shape), fuses=False), piece)

    def apart(self, piece: ValueId) -> ValueId:
        return self._hlo.add(BARRIER, [piece], [self._hlo.types[piece]])[0]

    def _exchange(self, exchange: Exchange, piece: ValueId, *rest: ValueId) -> ValueId:
        result = widened(self._hlo.types[piece], exchange.windows)
        return act(self._hlo, exchange, [piece, *rest], result)

    def local_op(self, op: Op, strategy: Strategy, pieces: Sequence[ValueId]) -> Sequence[ValueId]:
        if op.name == MANUAL_REGION:
            return self._inline(op, pieces)
        if op.name in (CONSTANT, "stablehlo.iota"):
            return [self._create(op.signature, strategy.results[0])]
        found, operands = slidings(op.signature, strategy), list(pieces)
        combiner = rule_of(op.signature).combiner
        for position, windows in _blanks(op.signature, strategy).items():
            operands[position] = self._exchange(Exchange(windows, combiner), operands[position])
        if found and op.name == _CONCATENATE:
            joined: list[ValueId] = []
            for position, windows in fetches_of(found).items():
                joined = [self._exchange(Exchange(windows), operands[position], *joined)]
            return joined
        for position, windows in fetches_of(found).items():
            operands[position] = self._fetch(op.signature, found, position, windows, operands)
        results = [s.local(whole) for s, whole in zip(strategy.results, op.signature.results)]
        crops = tuple(sliding.crop for sliding in found if sliding.crop)
        for sliding in found:
            if sliding.crop:
                results = [t.with_size(sliding.crop.dim, sliding.length) for t in results]
        made = self._run(op, strategy, operands, results, found)
        return [self._exchange(Exchange(crops), value) for value in made] if crops else made

    def _fetch(
        self,
        op: Signature,
        found: Sequence[Sliding],
        position: int,
        windows: tuple[Window, ...],
        operands: Sequence[ValueId],
    ) -> ValueId:
        """Past the ends of a dim lies what the op would have padded it with."""
        slide = rule_of(op).slide(found[0].factor)
        pads = op.name in ("stablehlo.pad", "stablehlo.reduce_window")
        zeros = op.name == _CONVOLUTION or (op.name == "stablehlo.select_and_scatter" and position)
        exchange = Exchange(windows, "add" if zeros else None, bool(slide and slide.fuses))
        filler = [operands[len(op.results) + position]] if pads else []
        return self._exchange(exchange, operands[position], *filler)

    def _run(
        self,
        op: Op,
        strategy: Strategy,
        operands: list[ValueId],
        results: list[TensorType],
        found: Sequence[Sliding],
    ) -> Sequence[ValueId]:
        builder, whole, lookup = self._hlo, op.signature, None
        types = [builder.types[value] for value in operands]
        attributes = {**whole.attributes, **_sizes(whole, types, results, found)}
        if op.name in (_GATHER, _SCATTER):
            form, position = indexing(whole), len(op.results)
            if not strategy.operands[position].is_even(whole.operands[position].shape):
                attributes.pop("indices_are_sorted", None)  # the padding breaks such promises
                attributes.pop("unique_indices", None)
            if split_rows(form, strategy.operands[0]):
                lookup = Lookup(builder, form, whole.operands[0], strategy.operands[0])
                operands[position] = lookup.own_indices(operands[position], op.name == _GATHER)
        if op.name == _CONVOLUTION and "padding" in attributes:
            local = signature(op.name, attributes, tuple(types), tuple(results))
            operands[0], attributes["padding"] = self._crop_image(local, operands[0])
        if op.name == "chlo.scan":  # its region works on whole slices, not on scalars
            for value in (*op.regions[0].arguments, *op.regions[0].ops[0].results):
                builder.types[value] = results[1]
        made = builder.add(op.name, operands, results, attributes, op.regions, whole.combiner)
        if op.name == "stablehlo.fft":
            return [self._row_major(made[0])]
        return [lookup.keep_own(made[0], operands[1])] if lookup and op.name == _GATHER else made

    def _crop_image(self, op: Signature, image: ValueId) -> tuple[ValueId, str]:
        """XLA's CPU backend can read past an image that a convolution both crops and pads."""
        labels, count = convolution_dims(op)[0], op.operands[0].rank - 2
        spacings = op.ints("lhs_dilation") if "lhs_dilation" in op.attributes else [1] * count
        rows = []
        for number, (edges, spacing) in enumerate(zip(padding(op, count), spacings)):
            low, high = (min(edge, 0) if spacing == 1 else 0 for edge in edges)
            dim = labels.index(str(number))
            if -low - high >= op.operands[0].shape[dim]:
                low = high = 0
            image = self._hlo.pad(image, dim, low, high)
            rows.append((edges[0] - low, edges[1] - high))
        return image, matrix(rows) if rows else op.attributes["padding"]

    def _row_major(self, value: ValueId) -> ValueId:
        """XLA's CPU backend lets a collective give an FFT a layout that the FFT then refuses."""
        given = self._hlo.types[value]
        layouts = f"[dense<{list(reversed(range(given.rank)))}> : tensor<{given.rank}xindex>]"
        attributes = {"operand_layouts": layouts, "result_layouts": layouts}
        return self._hlo.op(
            "custom_call", [value], given, call_target_name='"LayoutConstraint"', **attributes
        )

    def _create(self, op: Signature, sharding: Sharding) -> ValueId:
        builder, whole = self._hlo, op.results[0]
        piece = sharding.local(whole)
        if op.name != CONSTANT:
            dim = op.number("iota_dimension")
            if not sharding.dims[dim]:
                return builder.op("iota", [], piece, **op.attributes)
            counted = builder.op("iota", [], TensorType(piece.shape, "i32"), **op.attributes)
            first = builder.broadcast(first_cell(builder, sharding, dim, whole), piece.shape)
            return builder.convert(builder.binary("add", counted, first), piece.dtype)
        if splat := re.match(r'dense<([^["].*?)> :', op.attributes["value"]):
            return builder.literal(splat[1], piece)
        value = builder.op("constant", [], whole, **op.attributes)
        for d, (axes, size) in enumerate(zip(sharding.dims, piece.shape)):
            if axes:
                padded = builder.pad(value, d, 0, size * ways(axes) - whole.shape[d])
                value = builder.slice(padded, d, first_cell(builder, sharding, d, whole), size)
        return value

    def _inline(self, op: Op, pieces: Sequence[ValueId]) -> Sequence[ValueId]:
        """The inside of a `shard_map` is a per-device program already."""
        (body,) = op.regions
        for argument, piece in zip(body.arguments, pieces):
            self._hlo.bind(argument, piece)
        self._copy(body.ops[:-1])
        return body.ops[-1].operands

    def _cuts_nothing(self, op: Op) -> bool:
        (body,) = op.regions
        inside = tuple(self._hlo.types[v] for v in body.arguments + body.ops[-1].operands)
        return inside == op.signature.operands + op.signature.results

    def _copy(self, ops: Sequence[Op]) -> None:
        """Drops the inner regions that cut nothing, such as JAX puts around `axis_index`."""
        builder = self._hlo
        for op in ops:
            if op.name == MANUAL_REGION and self._cuts_nothing(op):
                for result, value in zip(op.results, self._inline(op, op.operands)):
                    builder.bind(result, value)
                continue
            regions = []
            for region in op.regions:
                with builder.block(region.arguments) as copied:
                    self._copy(region.ops)
                regions.append(copied)
            builder.ops.append(replace(op, regions=tuple(regions)))


def _blanks(op: Signature, strategy: Strategy) -> dict[int, tuple[Window, ...]]:
    """By operand, the padding that the op would fold. A lookup never reaches its table's."""
    rule, blanks = rule_of(op), {}
    for position, (dims, sharding, whole) in enumerate(
        zip(rule.operands, strategy.operands, op.operands)
    ):
        windows = tuple(
            own_cells(sharding, d, size)
            for d, ((factor, *_), size) in enumerate(zip(dims, whole.shape))
            if size % ways(sharding.dims[d])
            and rule.kinds[factor] is FactorKind.REDUCTION
            and not rule.slide(factor)
        )
        if windows and op.name != _GATHER and (op.name, position) != (_SCATTER, 1):
            blanks[position] = windows
    return blanks


def _sizes(
    op: Signature,
    operands: Sequence[TensorType],
    results: Sequence[TensorType],
    found: Sequence[Sliding],
) -> dict[str, str]:
    """The attributes that repeat a size which has been split, or an offset which was fetched."""
    edges = {sliding.fetches[0][1].dim: sliding.padding for sliding in found}
    shape = operands[0].shape
    if op.name == _CONVOLUTION:
        labels = convolution_dims(op)
        image, kernel = (dict(zip(names, t.shape)) for names, t in zip(labels, operands))
        own = enumerate(padding(op, len(shape) - 2))
        rows = [edges.get(labels[0].index(str(number)), row) for number, row in own]
        return {
            "feature_group_count": f"{image['f'] // kernel['i']} : i64",
            "batch_group_count": f"{image['b'] // results[0].shape[labels[2].index('b')]} : i64",
            **({"padding": matrix(rows)} if edges else {}),
        }
    if op.name == "stablehlo.reduce_window" and edges:
        return {"padding": matrix([edges.get(d, e) for d, e in enumerate(padding(op, len(shape)))])}
    if op.name == "stablehlo.pad":
        return {
            name: array(edges[d][side] if d in edges else n for d, n in enumerate(op.ints(name)))
            for side, name in enumerate(("edge_padding_low", "edge_padding_high"))
        }
    if op.name == "stablehlo.slice":
        starts, limits = (enumerate(op.ints(name)) for name in ("start_indices", "limit_indices"))
        return {
            "start_indices": array(0 if d in edges else n for d, n in starts),
            "limit_indices": array(shape[d] if d in edges else min(n, shape[d]) for d, n in limits),
        }
    if "slice_sizes" in op.attributes:
        return {"slice_sizes": array(map(min, op.ints("slice_sizes"), shape))}
    return {}
