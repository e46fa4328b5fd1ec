"""Rules of custom calls: those that XLA defines, and those that a user or the program gives."""

import re
from collections.abc import Mapping

from shardwright.errors import InputError, suggestion
from shardwright.ir.program import CUSTOM_CALL, Program, Signature, signature
from shardwright.ir.rules import along_dims, elementwise
from shardwright.ir.rules.factors import FactorKind, FactorRule, RuleBuilder

RULE_ATTRIBUTE = "shardwright.rule"

_BY_TARGET = {
    "ApproxTopK": along_dims.approximate_top_k,
    "Eigh": along_dims.matrix_routine,
    "LuDecomposition": along_dims.matrix_routine,
    "ProductOfElementaryHouseholderReflectors": along_dims.matrix_routine,
    "Qr": along_dims.matrix_routine,
    "cu_threefry2x32_ffi": elementwise.elementwise,
    "mhlo.erf": elementwise.elementwise,
    "mhlo.topk": along_dims.top_k,
}


def custom_call(op: Signature) -> FactorRule | None:
    if RULE_ATTRIBUTE in op.attributes:
        return _from_text(op, op.attributes[RULE_ATTRIBUTE].strip('"'))
    if op.title in _BY_TARGET:
        return _BY_TARGET[op.title](op)
    batch = op.attributes.get("mhlo.frontend_attributes", "")
    if count := re.search(r'num_batch_dims = "(\d+)"', batch):  # LAPACK and cuSOLVER
        rule = RuleBuilder(op)
        rule.align(range(int(count[1])), op.operands[0].shape)
        return rule.build()
    return None


def example_rule(op: Signature) -> str:
    """A rule that a user could start from: it splits the leading dim of the first result."""
    leading = op.results[0].shape[:1] if op.results else ()
    sides = (
        ", ".join(
            " ".join("b" if d == 0 and t.shape[:1] == leading else "_" for d in range(t.rank))
            for t in side
        )
        for side in (op.operands, op.results)
    )
    return " -> ".join(sides)


def _from_text(op: Signature, text: str) -> FactorRule:
    """`b s _, _ -> b s _`: dims with one name split together, if every result has that name."""
    rule = RuleBuilder(op)
    sides = [[tensor.split() for tensor in side.split(",")] for side in text.split("->")]
    ranks = [[t.rank for t in side] or [0] for side in (op.operands, op.results)]
    if [[len(names) for names in side] for side in sides] != ranks:
        raise InputError(
            f"the rule {text!r} for {op.title} needs a name for each dim, as in "
            f"{example_rule(op)!r}"
        )
    named: dict[str, list[tuple[int, list[int]]]] = {}
    for side, types, tensors in zip(
        sides, (op.operands, op.results), (rule.operands, rule.results)
    ):
        for names, tensor_type, dims in zip(side, types, tensors):
            for name, size, dim in zip(names, tensor_type.shape, dims):
                if name != "_":
                    if names.count(name) > 1:
                        raise InputError(f"the rule for {op.title} has {name} twice in a tensor")
                    named.setdefault(name, []).append((size, dim))
    for name, places in named.items():
        sizes = sorted({size for size, _ in places})
        if len(sizes) > 1:
            raise InputError(f"the rule for {op.title} gives the name {name} to sizes {sizes}")
        kind = FactorKind.PASS if all(name in r for r in sides[1]) else FactorKind.WHOLE
        rule.share(sizes[0], *(dim for _, dim in places), kind=kind)
    return rule.build()


def with_rules(program: Program, rules: Mapping[str, str]) -> Program:
    """Marks the program's custom calls, in place, with the rule given for their target."""
    calls = [op for op in program.body.walk() if op.name == CUSTOM_CALL] if rules else []
    targets = {op.signature.title for op in calls}
    for target, text in rules.items():
        if target not in targets:
            raise InputError(
                f"{program.source}: a rule is given for {target!r}, but no custom call has that "
                f"target{suggestion(target, targets)}"
            )
        if not re.fullmatch(r"[\w ,]*->[\w ,]*", text, re.ASCII):
            raise InputError(f"expected a rule such as 'b s _ -> b s _' for {target}, got {text!r}")
    for op in calls:
        s = op.signature
        if s.title in rules:
            attributes = {**s.attributes, RULE_ATTRIBUTE: f'"{rules[s.title]}"'}
            op.signature = signature(s.name, attributes, s.operands, s.results)
    return program


def with_known_rules(program: Program, rules: Mapping[str, str]) -> Program:
    """Like `with_rules`, but passes over the rules whose target the program does not have."""
    targets = {op.signature.title for op in program.body.walk() if op.name == CUSTOM_CALL}
    return with_rules(program, {name: rule for name, rule in rules.items() if name in targets})
