"""Rules of linalg's structured ops: each loop is a factor."""

from shardwright.ir.loops import Loops, loops_of
from shardwright.ir.program import DERIVED, Signature
from shardwright.ir.rules.factors import FactorKind, FactorRule, Reach, RuleBuilder, Slide

COUNTED_LOOPS = DERIVED + "counted_loops"  # whose counters the body reads, and would see shifted


def structured(op: Signature) -> FactorRule | None:
    loops = loops_of(op)
    if loops is None:
        return None
    rule, sizes = RuleBuilder(op), loops.sizes([operand.shape for operand in op.operands])
    indices = loops.indices + loops.indices[loops.inputs :]
    for loop, size in sizes.items():
        places = [
            (position, d)
            for position, each in enumerate(indices)
            for d, index in enumerate(each)
            if loop in dict(index.weights)
        ]
        once = len({position for position, _ in places}) == len(places)
        if not once or loop in op.ints(COUNTED_LOOPS):
            continue
        dims = [(rule.operands + rule.results)[position][d] for position, d in places]
        results = sum(position >= len(op.operands) for position, _ in places)
        reaches = [
            _reach(loops, sizes, loop, *place)
            for place in places
            if indices[place[0]][place[1]].loop is None
        ]
        if results == len(op.results) and not reaches:
            rule.share(size, *dims)
        elif results == len(op.results) and all(reaches):
            rule.slide(size, Slide(tuple(reach for reach in reaches if reach)), *dims)
        elif not (results or reaches) and loops.combiner and len(op.results) == 1:
            rule.share(size, *dims, kind=FactorKind.REDUCTION)
    return rule.build(loops.combiner or "add", loops.inputs if loops.combiner else None)


def _reach(loops: Loops, sizes: dict[int, int], loop: int, position: int, d: int) -> Reach | None:
    """Where an input's index is a parallel loop plus taps, which stay whole, and a constant."""
    if position >= loops.inputs:
        return None
    index = loops.indices[position][d]
    taps = {other: weight for other, weight in index.weights if other != loop}
    kept = {index.loop for each in loops.indices[loops.inputs :] for index in each}
    forward = index.constant >= 0 and all(weight > 0 for _, weight in index.weights)
    if not (index.is_linear and forward and taps.keys() <= sizes.keys() - kept):
        return None
    span = index.constant + sum(weight * (sizes[tap] - 1) for tap, weight in taps.items()) + 1
    return Reach(position, dict(index.weights)[loop], 0, span)


def softmax(op: Signature) -> FactorRule:
    rule, shape = RuleBuilder(op), op.operands[0].shape
    rule.align([d for d in range(len(shape)) if d != op.number("dimension")], shape)
    return rule.build()
