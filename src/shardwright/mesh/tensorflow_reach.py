"""How far TensorFlow's sharding identification looks, now and in 2021, and how far it could."""

import re
from enum import StrEnum

from shardwright.errors import InputError
from shardwright.ir.module import CALL, Module, symbol
from shardwright.ir.program import Op
from shardwright.ir.types import DYNAMIC, TensorType
from shardwright.mesh.walks import Call, Hit, Reach
from shardwright.placement.notations import hlo_text, op_sharding
from shardwright.placement.notations.tiling import Kind, Tiling
from shardwright.syntax.tokens import unquoted


class Rules(StrEnum):
    TODAY = "today"
    OF_2021 = "2021"
    FULL = "full"


def _ops(names: str) -> frozenset[str]:
    return frozenset(f"tf.{name}" for name in names.split())


# TensorFlow passes ops by trait. These have one type for operands and result in release 2.22.
_SAME_TYPE = _ops(
    """Abs Acos Acosh Asin Asinh Atan Atanh BesselI0e BesselI1e Ceil CheckNumerics CollectiveReduce
    Conj Cos Cosh Cross DataFormatDimMap DataFormatVecPermute DebugIdentity Digamma EluGrad Elu Erf
    Erfc Exp Expm1 FakeQuantWithMinMaxArgsGradient FakeQuantWithMinMaxArgs Floor Identity Inv Invert
    LeakyReluGrad LeakyRelu Lgamma Log1p Log LogSoftmax LogicalNot MergeSummary NcclAllReduce Neg
    OnesLike PreventGradient QuantizeAndDequantize RandomShuffle ReciprocalGrad Reciprocal Relu6Grad
    Relu6 ReluGrad Relu Rint Round RsqrtGrad Rsqrt SeluGrad Selu SigmoidGrad Sigmoid Sign Sin Sinh
    Snapshot Softmax SoftplusGrad Softplus SoftsignGrad Softsign SqrtGrad Sqrt Square StringStrip
    Tan TanhGrad Tanh ZerosLike _UnaryOpsComposition"""
)
_BINARY = _ops("AddV2 Mul Sub")
_FORWARD_ONLY = _ops("Cast ReadVariableOp XlaAllReduce")
_ALSO_ELEMENTWISE = _ops("Add Div DivNoNan Maximum Minimum MulNoNan Pow RealDiv SquaredDifference")
_CALLS = _ops("LegacyCall PartitionedCall RemoteCall StatefulPartitionedCall TPUPartitionedCall")
_CARRIERS = _ops("WhileRegion IfRegion CaseRegion") | {"tf_device.cluster", "tf_device.launch"}
_ANNOTATION = "tf.XlaSharding"
_CORE = re.compile(rb"/device:TPU_REPLICATED_CORE(?::(\d+|\*))?(?:/|$)")


def string(op: Op, key: str) -> bytes | None:
    text = op.signature.attributes.get(key, "")
    return unquoted(text) if text.startswith('"') else None


def decoded(sharding: bytes) -> Tiling | None:
    try:
        return op_sharding.read_attribute(sharding)
    except InputError:
        return None


def shown(sharding: bytes) -> str:
    """As HloSharding text, or as it stands if it is not a sharding."""
    tiling = decoded(sharding)
    return hlo_text.write(tiling) if tiling else sharding.decode("latin-1")


def on_core(number: int) -> bytes:
    return op_sharding.encode(Tiling(Kind.MAXIMAL, listed=(number,)))


def newest(op: Op) -> bytes | None:
    second = string(op, "_XlaShardingV2")
    return string(op, "_XlaSharding") if second is None else second


def reach_of(rules: Rules, module: Module, cores: int) -> Reach:
    def functions(op: Op, *keys: str) -> list[Call]:
        texts = (op.signature.attributes.get(key, "") for key in keys)
        names = (
            symbol(found) for text in texts for found in re.findall(r'@"[^"]*"|@[\w.$-]+', text)
        )
        return [Call(module.functions[name]) for name in names if name in module.functions]

    def calls(op: Op) -> list[Call]:
        if op.name == "tf_device.cluster_func" and rules is not Rules.OF_2021:
            return functions(op, "func")
        if op.name == CALL or op.name in _CALLS:
            return functions(op, "callee", "f")
        if rules is Rules.FULL and op.name in _ops("If StatelessIf Case StatelessCase"):
            branches = functions(op, "then_branch", "else_branch", "branches")
            return [branch._replace(first=1) for branch in branches]
        if rules is Rules.FULL and op.name in _ops("While StatelessWhile"):
            tests = [test._replace(gives_results=False) for test in functions(op, "cond")]
            return tests + [body._replace(loops=True) for body in functions(op, "body")]
        return []

    if rules is Rules.OF_2021:
        return Reach(
            _stops_in_2021,
            _stops_in_2021,
            lambda op, _: [0] * (op.name in ("tf.Identity", "tf.Cast", "tf.ReadVariableOp")),
            lambda op, _: [0] * (op.name in ("tf.Identity", "tf.Cast")),
            calls,
            lambda op: False,
            comes_back=False,
        )
    full = rules is Rules.FULL
    return Reach(
        lambda op, _: _stops(op, cores, full, backward=False),
        lambda op, _: _stops(op, cores, full, backward=True),
        _passes_forward_fully if full else _passes_forward,
        _passes_backward_fully if full else _passes_backward,
        calls,
        lambda op: op.name in _CARRIERS if full else op.name == "tf.WhileRegion",
        comes_back=full,
    )


def _stops_in_2021(op: Op, _: int) -> Hit | None:
    return Hit(string(op, "_XlaSharding"), ()) if op.name == _ANNOTATION else None


def _stops(op: Op, cores: int, full: bool, backward: bool) -> Hit | None:
    sharding = newest(op)
    if op.name == _ANNOTATION and not full:
        _require_agreement(op)
        return Hit(sharding, ())
    if op.name == _ANNOTATION and sharding is None:
        sharding = string(op, "sharding")
    if sharding is not None and (backward or op.name == _ANNOTATION):
        return Hit(sharding, ())
    if core := _CORE.search(string(op, "device") or b""):
        number = int(core[1]) if core[1] and core[1].isdigit() else 0
        if number >= cores and not full:
            raise InputError(
                f"{op.location}: {op.name} is on core {number}, but num_cores_per_replica is "
                f"{cores}"
            )
        return Hit(on_core(number), ())
    return None


def _require_agreement(op: Op) -> None:
    first, second = string(op, "_XlaSharding"), string(op, "_XlaShardingV2")
    if first is not None and second is not None:
        old, new = decoded(first), decoded(second)
        if not (old and new and old.means(new)):
            raise InputError(
                f"{op.location}: _XlaShardingV2 is not equivalent to _XlaSharding: "
                f"{shown(second)} vs {shown(first)}"
            )


def _passes_forward(op: Op, position: int) -> list[int]:
    types = op.signature
    fits = op.name in _BINARY and _may_be_alike(types.operands[position], types.results[0])
    return [0] * (fits or op.name in _SAME_TYPE or op.name in _FORWARD_ONLY)


def _passes_backward(op: Op, _: int) -> list[int]:
    return list(range(len(op.operands))) if op.name in _SAME_TYPE or op.name in _BINARY else []


def _may_be_alike(first: TensorType, second: TensorType) -> bool:
    """As TensorFlow judges it: a dynamic dim may also stand for no dim at all."""
    left, right = list(first.shape), list(second.shape)
    while left and right and (left[0] == right[0] or DYNAMIC in (left[0], right[0])):
        heads = (left[0], right[0])
        for side, head in zip((left, right), heads):
            if head == DYNAMIC or heads[0] == heads[1]:
                del side[0]
    return first.is_tensor and second.is_tensor and not left and not right


def _keeps_shape(op: Op, position: int) -> bool:
    """Whether an operand is not broadcast. One of unknown rank gets the benefit of the doubt."""
    operand, result = op.signature.operands[position], op.signature.results[0]
    if op.name in _BINARY or op.name in _ALSO_ELEMENTWISE:
        sizes = zip(operand.shape, result.shape)
        alike = operand.rank == result.rank and all(a == b or DYNAMIC in (a, b) for a, b in sizes)
        return alike or not operand.is_tensor or (not result.is_tensor and operand.rank > 0)
    return op.name in _SAME_TYPE or (
        position == 0 and op.name in (*_FORWARD_ONLY, _ANNOTATION, "tf.StopGradient")
    )


def _passes_forward_fully(op: Op, position: int) -> list[int]:
    if op.name == "tf.IdentityN":
        return [position][: len(op.results) - position]
    return [0] if op.results and _keeps_shape(op, position) else []


def _passes_backward_fully(op: Op, number: int) -> list[int]:
    if op.name == "tf.IdentityN":
        return [number][: len(op.operands) - number]
    return [position for position in range(len(op.operands)) if _keeps_shape(op, position)]
