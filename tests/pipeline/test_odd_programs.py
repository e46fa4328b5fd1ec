"""Programs at the edges of what JAX emits, under the searched plan and under random ones."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import plan, random_plan
from jax import P, lax

X, W = np.random.default_rng(0).standard_normal((2, 8, 8), np.float32)


def twice_through_a_barrier(x, w):
    a, b, w2 = lax.optimization_barrier((x @ w, x @ w.T, w))
    return lax.optimization_barrier(a + b), lax.optimization_barrier(w2) @ x, w


def barrier_in_a_loop(x, w):
    return lax.scan(lambda h, _: (h @ lax.optimization_barrier(w) / 3, None), x, length=2)[0] @ w


def until_small(x):
    return lax.while_loop(lambda y: jnp.abs(y).sum() > 1, lambda y: y / 2, x)


def constant_in_a_reducer(x):
    return lax.reduce(x, -np.inf, lambda a, b: jnp.maximum(a, jnp.minimum(b, 0.5)), (1,))


def narrow(x, w):
    return (x.astype(jnp.bfloat16) @ w.astype(jnp.bfloat16)).astype(jnp.float32) / 64


PROGRAMS = {
    "no arguments": (lambda: jnp.arange(16.0) * 2,),
    "no results": (lambda x: None, X),
    "scalars": (lambda a, b: a * b + 1, 2.0, 3),
    "returns its argument twice": (lambda x: (x, x), X),
    "returns one value twice": (lambda x, w: (x @ w,) * 2, X, W),
    "an unused argument": (lambda x, w: x + 1, X, W),
    "squares a matmul": (lambda x, w: (y := x @ w) * y + (x @ x), X, W),
    "empty arrays": (lambda x, e: (jnp.concatenate([x, e]), e.sum(0), e.reshape(8, 0)), X, X[:0]),
    "booleans": (lambda m: (m @ m.T, m[jnp.array([3, 1])], ~m), X > 0),
    "bytes": (lambda a: lax.dot(a, a, preferred_element_type=jnp.int32), (X * 9).astype(np.int8)),
    "eight-bit floats": (lambda x: x.astype(jnp.float8_e4m3fn).T.astype(jnp.float32), X),
    "bfloat16": (narrow, X, W),
    "keys": (
        lambda ks: jax.vmap(lambda k: jax.random.uniform(k, (4,)))(ks),
        jax.random.split(jax.random.key(0), 8),
    ),
    "a loop of no trips": (
        lambda x, w: lax.while_loop(lambda c: c[0] < 0, lambda c: (c[0] + 1, c[1] @ w), (0, x))[1],
        X,
        W,
    ),
    "a loop that swaps": (
        lambda x, w: lax.fori_loop(0, 3, lambda _, c: (c[1], c[0]), (x, w)),
        X,
        W,
    ),
    "a loop on one value twice": (
        lambda x: lax.fori_loop(0, 2, lambda _, c: (c[0] @ c[1] / 8,) * 2, (x, x)),
        X,
    ),
    "a condition on all the data": (until_small, X),
    "barriers": (twice_through_a_barrier, X, W),
    "a barrier in a loop": (barrier_in_a_loop, X, W),
    "a branch that returns its input": (
        lambda x, w: lax.cond(x[0, 0] > 0, lambda: x, lambda: x @ w),
        X,
        W,
    ),
    "a reducer with a constant": (constant_in_a_reducer, X),
    "a solve": (lambda x, w: jnp.linalg.solve(x + 6 * jnp.eye(8), w), X, W),
    "a print": (lambda x: (jax.debug.print("{}", x.sum()), x * 2)[1], X),
    "star arguments": (lambda *xs: xs[0] @ xs[1], X, W),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", PROGRAMS)
def test_gives_the_unsharded_values(name):
    step, *args = PROGRAMS[name]
    expected = jax.jit(step)(*args)
    split = tuple(P("y") if np.ndim(arg) else None for arg in args)
    searched = plan(step, *args, in_shardings=split)
    assert str(searched) and searched.gap == 0
    for found in (searched, *(random_plan(step, args, seed) for seed in range(3))):
        actual = found.jit()(*args)
        assert jax.tree.structure(actual) == jax.tree.structure(expected)
        for got, want in zip(jax.tree.leaves(actual), jax.tree.leaves(expected)):
            assert got.dtype == want.dtype
            np.testing.assert_allclose(got, want, atol=2e-3)
