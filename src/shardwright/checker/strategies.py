"""Checks that each op can turn its operands' pieces into its results' with no communication
but its halos.
"""

from collections.abc import Iterator

from shardwright.checker.violations import Kind, Violation
from shardwright.ir.program import BARRIER, RETURN, STRUCTURAL, WHILE, Signature
from shardwright.ir.rules import is_linear_in, rule_of
from shardwright.ir.rules.factors import FactorKind, FactorRule
from shardwright.ir.schedule import TOP, Schedule
from shardwright.placement.demands import MANUAL_REGION
from shardwright.placement.mesh import Axes, clash, deal
from shardwright.placement.record import MeshPlacement, Strategy
from shardwright.placement.sharding import Sharding

Finding = tuple[Kind, str]


def check_strategies(placement: MeshPlacement, schedule: Schedule) -> Iterator[Violation]:
    for argument, sharding in zip(schedule.program.arguments, placement.arguments):
        if sharding.partial:
            yield Violation(Kind.PARTIAL, argument.name, f"an argument cannot be {sharding}")
    judged: dict[tuple[Signature, Strategy], Finding | None] = {}
    for index, (op, strategy) in enumerate(zip(schedule.ops, placement.strategies)):
        if op.name in STRUCTURAL:
            finding = _handing_on(index, placement, schedule)
        elif op.name == MANUAL_REGION:  # it names its own shardings, which count as pins
            continue
        else:
            key = (op.signature, strategy)
            finding = judged[key] if key in judged else judged.setdefault(key, _judge(*key))
        if finding:
            yield Violation(finding[0], str(op.location), f"{op.signature.title} {finding[1]}")


def _handing_on(index: int, placement: MeshPlacement, schedule: Schedule) -> Finding | None:
    op, strategy, owner = schedule.ops[index], placement.strategies[index], schedule.owner[index]
    if op.name == RETURN and owner == TOP:
        unfinished = any(sharding.partial for sharding in strategy.operands)
        return (Kind.PARTIAL, "gives a partial sum as a result") if unfinished else None
    if op.name in (WHILE, BARRIER):
        expected = strategy.results
    elif op.name != RETURN or (
        schedule.ops[owner].name == WHILE and schedule.block[index] is schedule.block[owner + 1]
    ):
        expected = (Sharding.replicated(0),)  # all devices must take the same path
    else:
        expected = placement.strategies[owner].results
    for given, carried in zip(strategy.operands, expected):
        if given != carried:
            return Kind.CARRY, f"hands on as {given} what must be {carried}"
    return None


def _judge(op: Signature, strategy: Strategy) -> Finding | None:
    rule = rule_of(op)
    split: dict[int, Axes] = {}
    for tensor, sharding in zip(rule.operands + rule.results, strategy.operands + strategy.results):
        for factors, axes in zip(tensor, sharding.dims):
            shares, placed = deal(axes, [rule.sizes[factor] for factor in factors])
            if not placed:
                return Kind.STRATEGY, f"cannot keep the pieces of {sharding} contiguous"
            for factor, share in zip(factors, shares):
                if split.setdefault(factor, share) != share:
                    return Kind.STRATEGY, f"splits matching dims differently in {_text(strategy)}"
                if share and rule.kinds[factor] is FactorKind.WHOLE:
                    return Kind.STRATEGY, f"needs a dim whole that {sharding} splits"
    if pair := clash(axis for axes in split.values() for axis in axes):
        return Kind.STRATEGY, f"uses axis {pair[0].name} for two factors in {_text(strategy)}"
    return _judge_partials(op, rule, strategy, split)


def _judge_partials(
    op: Signature, rule: FactorRule, strategy: Strategy, split: dict[int, Axes]
) -> Finding | None:
    summed = [a for f, axes in split.items() if rule.kinds[f] is FactorKind.REDUCTION for a in axes]
    partial = [i for i, s in enumerate(strategy.operands) if s.partial and i != rule.accumulator]
    carried: Axes = ()
    if partial:
        carried = strategy.operands[partial[0]].partial
        joined = [] if rule.accumulator is None else [rule.accumulator]
        alike = all(strategy.operands[i][1:3] == (carried, "add") for i in partial)
        if not (alike and is_linear_in(op, tuple(sorted(partial + joined)))):
            return Kind.PARTIAL, f"is not linear in the partial sums of {_text(strategy)}"
    elif is_linear_in(op, ()):
        carried = strategy.results[0].partial
    if clash([*carried, *(axis for axes in split.values() for axis in axes)]):
        return Kind.PARTIAL, f"splits along an axis that holds partial sums in {_text(strategy)}"
    expected = Sharding.of((), [*summed, *carried], rule.combiner)
    starts = [] if rule.accumulator is None else [strategy.operands[rule.accumulator]]
    if any(sharding[1:3] != expected[1:3] for sharding in (*starts, *strategy.results)):
        over = ", ".join(map(str, expected.partial)) or "no axis"
        return Kind.PARTIAL, f"leaves partial results over {over}, unlike {_text(strategy)}"
    return None


def _text(strategy: Strategy) -> str:
    return " -> ".join(", ".join(map(str, side)) for side in strategy)
