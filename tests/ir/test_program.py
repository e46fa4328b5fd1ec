"""Loops, state and roles, as read from real lowerings."""

import jax
import jax.numpy as jnp
import pytest
from harness import shaped
from jax import lax
from op_samples import sample

from shardwright.examples import example
from shardwright.frontends.stablehlo_file import read_file
from shardwright.ir.program import WHILE, path_name
from shardwright.ir.roles import Role, Roles
from shardwright.ir.schedule import Schedule
from shardwright.pipeline.models import open_model
from shardwright.placement.mesh import Mesh


def program_of(step, args, donated=()):
    return open_model(step, args, donated, Mesh.parse("x=1"), "tpu").program


@pytest.mark.parametrize(
    ("start", "test", "step"),
    [
        (0, lambda i: i < 7, 1),
        (2, lambda i: i <= 11, 3),
        (9, lambda i: i > 0, -2),
        (9, lambda i: i >= 1, -4),
        (0, lambda i: i != 6, 2),
        (0, lambda i: lax.gt(5, i), 1),
        (5, lambda i: i < 3, 1),
    ],
)
def test_trip_counts_are_those_that_run(start, test, step):
    def count(x):
        return lax.while_loop(lambda c: test(c[0]), lambda c: (c[0] + step, c[1] + 1), (start, x))[
            1
        ]

    (loop,) = (op for op in program_of(count, [shaped()]).body.walk() if op.name == WHILE)
    assert loop.trips == count(0.0)


def test_nested_loops_multiply_and_branches_share():
    def step(x, n):
        def inner(_, y):
            return lax.cond(y.sum() > 0, jnp.sin, jnp.cos, y)

        return lax.fori_loop(0, n, lambda _, y: lax.fori_loop(0, 3, inner, y), x)

    schedule = Schedule(program_of(step, [shaped(4), shaped(dtype="int32")]), assumed_trips=20)
    assert [
        runs for op, runs in zip(schedule.ops, schedule.runs) if op.name == "stablehlo.sine"
    ] == [30]


def test_only_carries_that_change_and_matter_stay_in_a_loop():
    (loop,) = (op for op in program_of(*sample("dead_carry")).body.walk() if op.name == WHILE)
    assert [str(whole) for whole in loop.signature.results] == ["i32[]", "f32[8,8]"]


def test_an_elementwise_chain_is_one_kernel_that_reads_and_writes_once():
    schedule = Schedule(program_of(lambda x: jnp.tanh(x * 2 + 1) * x, [shaped(64, 64)]), 1)
    assert len(set(schedule.root[:-1])) == 1
    assert sum(len(schedule.traffic[index]) for index in range(len(schedule.ops))) == 2


def test_state_pairs_by_structure_and_not_by_order():
    def step(params, state):
        return jax.tree.map(jnp.sin, state), jax.tree.map(jnp.cos, params)

    params = {"a": shaped(4), "b": shaped(4)}
    program = program_of(step, [params, {"m": params, "v": params}], (0, 1))
    pairs = {result.name: program.arguments[result.replaces].name for result in program.results}
    assert (pairs["result.1.a"], pairs["result.0.v.b"]) == ("params.a", "state.v.b")


def test_the_fingerprint_sees_the_computation_and_nothing_else():
    def prints(step, size=4, donated=()):
        return program_of(step, [shaped(size)], donated).fingerprint()

    assert prints(lambda x: x + 1) == prints(lambda renamed: jax.jit(lambda y: y + 1)(renamed))
    others = [
        prints(lambda x: x + 2),
        prints(lambda x: x - 1),
        prints(lambda x: x + 1, 8),
        prints(lambda x: x + 1, 4, 0),
    ]
    assert len({prints(lambda x: x + 1), *others}) == 5


def test_paths():
    assert path_name("params['model.norm'][3].w") == "params.model.norm.3.w"


def test_roles_in_a_decode_step():
    program = program_of(*example("decode-tiny"))
    roles = dict(
        zip((a.name for a in program.arguments), Roles(Schedule(program, 1), {}).of_argument)
    )
    assert [roles[name] for name in ("params.head", "cache.1.k", "tokens")] == [
        Role.PARAMETER,
        Role.CACHE,
        Role.INPUT,
    ]


def test_the_batch_of_a_plain_mlp_needs_no_names_or_integers():
    program = program_of(lambda a, b, c: jnp.tanh(b @ a) @ c, [shaped(8, 8)] * 3)
    assert Roles(Schedule(program, 1), {}).batch_dims == {1: 0}


@pytest.mark.parametrize(
    ("model", "batched", "moments"),
    [
        ("hf_resnet50_grad", {"batch.pixel_values", "labels"}, 0),
        ("hf_smollm2_fwd", {"batch.input_ids"}, 0),
        ("llama8b_scan_remat_train", {"tokens", "labels"}, 25),
    ],
)
def test_roles_in_real_models(model, batched, moments, shared_models):
    program = read_file(shared_models / f"{model}.mlir.gz")
    roles = Roles(Schedule(program, 1), {})
    assert {program.arguments[i].name: dim for i, dim in roles.batch_dims.items()} == dict.fromkeys(
        batched, 0
    )
    assert roles.of_argument.count(Role.OPTIMIZER) == moments
