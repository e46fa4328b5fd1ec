"""Factor rules, against Shardy's where it has them."""

import gzip
import math

import jax
import pytest
from jax.extend.mlir import ir, passmanager
from jax.extend.mlir.dialects import sdy
from jax.interpreters import mlir
from op_samples import SAMPLES, sample

from shardwright.frontends.mlir_module import _ModuleReader
from shardwright.frontends.stablehlo_file import read_stablehlo
from shardwright.ir.program import STRUCTURAL, signature
from shardwright.ir.rules import has_rule, is_linear_in, rule_of
from shardwright.ir.rules.factors import FactorKind
from shardwright.ir.types import TensorType


def lowered(name, platform="tpu"):
    function, args = sample(name)
    return jax.jit(function).trace(*args).lower(lowering_platforms=(platform,)).as_text()


def groups(sizes, tensors, factors):
    """Each factor as its size and its places: (tensor, dim, the size of what is major to it)."""
    return {
        (
            sizes[factor],
            frozenset(
                (t, d, math.prod(sizes[f] for f in dim[: dim.index(factor)]))
                for t, tensor in enumerate(tensors)
                for d, dim in enumerate(tensor)
                if factor in dim
            ),
        )
        for factor in factors
        if sizes[factor] > 1
    }


def both_rules(text):
    """For each op that Shardy has a rule for: our signature, its free and its reduction factors."""
    found = []
    with mlir.make_ir_context(), ir.Location.unknown():
        module = ir.Module.parse(text)
        passes = "builtin.module(func.func(sdy-populate-op-sharding-rules))"
        passmanager.PassManager.parse(passes).run(module.operation)
        reader = _ModuleReader(module, "sample")

        def visit(op):
            if "sdy.sharding_rule" in op.attributes:
                rule = sdy.OpShardingRuleAttr(op.attributes["sdy.sharding_rule"])
                tensors = [
                    [
                        list(sdy.DimMappingAttr(d).factor_indices)
                        for d in sdy.TensorMappingAttr(t).dim_mappings
                    ]
                    for t in (*rule.operand_mappings, *rule.result_mappings)
                ]
                bound = {
                    *rule.need_replication_factors,
                    *rule.permutation_factors,
                    *rule.blocked_propagation_factors,
                }
                free = set(range(len(rule.factor_sizes))) - bound - set(rule.reduction_factors)
                ops, values = [], {v: reader._new_value(v.type, "") for v in op.operands}
                operands = tuple(values[v] for v in op.operands)
                reader._copy_op(op, operands, values, ops, None, None)
                theirs = (
                    groups(rule.factor_sizes, tensors, some)
                    for some in (free, rule.reduction_factors)
                )
                found.append((ops[0].signature, *theirs))
            return ir.WalkResult.ADVANCE

        module.operation.walk(visit)
    return found


def ours(op, kind):
    rule = rule_of(op)
    factors = [f for f, k in enumerate(rule.kinds) if k is kind and not rule.slide(f)]
    return groups(rule.sizes, rule.operands + rule.results, factors)


# Shardy's rules say where a sharding may propagate, and ours where it needs no communication.
# So Shardy lists further factors for these ops, and for these reasons.
SHARDY_HAS_MORE = {
    "ApproxTopK": "the dim that is searched",
    "convolution": "spatial dims, which need halos",
    "dynamic_update_slice": "the dim that is updated in part",
    "reduce": "folds that no collective can finish: products, and argmax",
    "reshape": "dims whose pieces do not line up",
    "rng_bit_generator": "the result, whose bits would change",
}


def compare_with_shardy(text):
    """The ops on which both agree in full."""
    agreed = set()
    for op, free, summed in both_rules(text):
        our_free, our_summed = ours(op, FactorKind.PASS), ours(op, FactorKind.REDUCTION)
        if (our_free, our_summed) == (free, summed):
            agreed.add(op.title)
        elif op.title == "triangular_solve":  # its right-hand sides are independent too
            assert our_free > free
        else:
            assert op.title in SHARDY_HAS_MORE, op
            assert our_free <= free and our_summed <= summed, op
    return agreed


def test_agrees_with_shardy_on_every_form_of_op():
    agreed = set().union(*(compare_with_shardy(lowered(name)) for name in SAMPLES))
    assert agreed >= set(
        """add bitcast_convert broadcast_in_dim clamp concatenate convolution dot_general
        dynamic_slice fft gather pad reduce reduce_window reshape reverse scatter select
        select_and_scatter slice sort transpose""".split()
    )


@pytest.mark.parametrize("model", ["hf_resnet50_grad", "hf_t5small_grad", "nnx_moe_4layer_train"])
def test_agrees_with_shardy_on_real_models(model, shared_models):
    text = gzip.decompress((shared_models / f"{model}.mlir.gz").read_bytes()).decode()
    assert {"dot_general", "gather", "scatter", "reshape"} <= compare_with_shardy(text)


@pytest.mark.parametrize("platform", ["tpu", "cuda", "cpu"])
def test_every_op_that_the_samples_emit_has_a_rule(platform):
    for name in SAMPLES:
        ops = read_stablehlo(lowered(name, platform), name).body.walk()
        assert {op.name for op in ops if not has_rule(op.signature)} <= STRUCTURAL, name


def only_op(function, *shapes):
    args = [jax.ShapeDtypeStruct(*shape) for shape in shapes]
    text = jax.jit(function).trace(*args).lower(lowering_platforms=("tpu",)).as_text()
    return read_stablehlo(text, "sample").body.ops[-2].signature


def test_a_ragged_dot_splits_its_columns_and_its_sum():
    op = only_op(jax.lax.ragged_dot, ((8, 6), "float32"), ((4, 6, 16), "float32"), ((4,), "int32"))
    assert ours(op, FactorKind.PASS) == {(16, frozenset({(1, 2, 1), (3, 1, 1)}))}
    assert ours(op, FactorKind.REDUCTION) == {(6, frozenset({(0, 1, 1), (1, 1, 1)}))}
    assert rule_of(op).flops == 2 * 8 * 6 * 16


def test_flops_of_a_grouped_convolution():
    def convolve(x, k):
        return jax.lax.conv_general_dilated(x, k, (1, 1), "VALID", feature_group_count=2)

    op = only_op(convolve, ((4, 8, 5, 5), "float32"), ((6, 4, 3, 3), "float32"))
    assert rule_of(op).flops == 2 * (4 * 6 * 3 * 3) * (4 * 3 * 3)


@pytest.mark.parametrize(
    ("name", "dtypes", "partial", "linear"),
    [
        ("add", "f32 f32 f32", (0, 1), True),
        ("add", "f32 f32 f32", (0,), False),
        ("add", "i1 i1 i1", (0, 1), False),
        ("multiply", "f32 f32 f32", (1,), True),
        ("multiply", "f32 f32 f32", (0, 1), False),
        ("divide", "f32 f32 f32", (0,), True),
        ("divide", "f32 f32 f32", (1,), False),
        ("divide", "i32 i32 i32", (0,), False),
        ("tanh", "f32 f32", (0,), False),
        ("convert", "bf16 f32", (0,), True),
        ("convert", "f32 bf16", (0,), False),
        ("convert", "f32 i32", (0,), False),
    ],
)
def test_partial_sums_pass_only_through_linear_ops(name, dtypes, partial, linear):
    types = tuple(TensorType((4,), dtype) for dtype in dtypes.split())
    assert (
        is_linear_in(signature(f"stablehlo.{name}", {}, types[:-1], types[-1:]), partial) is linear
    )
