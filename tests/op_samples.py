"""One small function for each form of op that JAX emits, with the shapes of its arguments.

An argument is a shape of floats, or (shape, low, high) for integers.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


def _conv(strides=(1, 1), padding="SAME", **options):
    layout = options.pop("layout", ("NHWC", "HWIO", "NHWC"))
    return lambda x, k: lax.conv_general_dilated(
        x, k, strides, padding, dimension_numbers=layout, **options
    )


def _with_gradient(function):
    return lambda *args: jax.value_and_grad(
        lambda *a: jnp.sin(function(*a)).sum(), range(len(args))
    )(*args)


def _pool(x):
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")


def _windows(x, starts):
    return jax.vmap(lambda row, i: lax.dynamic_slice(row, (i, 0), (3, 8)))(x, starts)


def _ragged(x, w):
    return lax.ragged_dot(x, w, jnp.array([3, 1, 0, 4], jnp.int32))


def _scan(w, x):
    return lax.scan(lambda h, layer: (jnp.tanh(h @ layer), h.sum(0)), x, w)


def _nested_loops(w, x):
    def outer(i, total):
        return total + lax.fori_loop(
            0, 2, lambda j, inner: inner + (x * (i + j)).T @ (x @ w), 0 * w
        )

    return lax.fori_loop(0, 3, outer, jnp.zeros_like(w))


def _dead_carry(x, w):
    def body(carry):
        i, h, unused = carry
        return i + 1, jnp.tanh(h @ w), unused @ h

    return lax.while_loop(lambda carry: carry[0] < 3, body, (0, x, w))[1]


def _switch(x, w, i):
    return lax.switch(i, [lambda: x @ w, lambda: jnp.tanh(x) @ w.T, lambda: x * 2])


def _barrier(x, w):
    y, again = lax.optimization_barrier((x @ w, w))
    return jnp.tanh(y) @ again


def _key(seed):
    return jax.random.wrap_key_data(seed.astype(jnp.uint32))


SAMPLES = {
    "elementwise": (
        lambda x, y: jnp.where(x > y, jnp.exp(x), jax.scipy.special.erf(y)) ** 2,
        (8, 16),
        (8, 16),
    ),
    "clamp": (lambda x: lax.clamp(-0.5, x, 0.5), (8, 4)),
    "bitcast": (lambda x: lax.bitcast_convert_type(x, jnp.uint8), (8, 4)),
    "complex": (lambda x, y: lax.complex(x, y) @ lax.complex(y, x).T, (8, 8), (8, 8)),
    "broadcast": (
        lambda x, b: (x + b[:, None, None], jnp.tanh(x * b[None, :, None])),
        (8, 8, 4),
        (8,),
    ),
    "iota": (lambda x: (x + jnp.arange(8.0), x * jnp.arange(8.0), jnp.tril(x)), (8, 8)),
    "table": (lambda x: x * np.arange(128, dtype="f").reshape(8, 16), (8, 16)),
    "transpose": (lambda x: jnp.transpose(x, (2, 0, 1)), (8, 4, 2)),
    "reshape_split": (lambda x: x.reshape(8, 2, 4, 2), (8, 16)),
    "reshape_merge": (lambda x: x.reshape(16, 4), (2, 8, 4)),
    "reshape_across": (lambda x: x.reshape(2, 16), (8, 4)),
    "reshape_awkward": (lambda x: x.reshape(4, 6, 8), (6, 4, 8)),
    "slice": (lambda x: (x[:, 2:6], x[::2], x[:, :, 1]), (8, 8, 4)),
    "pad": (lambda x, v: lax.pad(x, v, [(0, 0, 0), (1, 3, 0), (0, 0, 1)]), (8, 4, 4), ()),
    "concatenate": (lambda x, y: jnp.concatenate([x, y], 1), (8, 4, 4), (8, 4, 4)),
    "reverse": (lambda x: x[:, ::-1], (8, 4)),
    "dynamic_slice": (lambda x, i: lax.dynamic_slice(x, (i, 0), (2, 8)), (8, 8), ((), 0, 8)),
    "dynamic_update": (
        lambda x, u, i: lax.dynamic_update_slice(x, u, (0, i)),
        (8, 8),
        (8, 2),
        ((), 0, 8),
    ),
    "dot": (lambda x, y: jnp.einsum("bik,kbj->bji", x, y), (2, 8, 4), (4, 2, 8)),
    "dot_two_sums": (lambda x, y: jnp.einsum("ikl,lkj->ij", x, y), (8, 2, 4), (4, 2, 8)),
    "dot_integers": (lambda x, y: (x @ y + y @ x) * 3 // 2, ((8, 8), -9, 9), ((8, 8), -9, 9)),
    "linear_chain": (
        lambda x, w, s: jnp.pad((x @ w - x @ w.T).T * s / 3, ((0, 0), (1, 1)))[:, 2:].sum(1),
        (8, 8),
        (8, 8),
        (8,),
    ),
    "ragged_dot": (_ragged, (8, 8), (4, 8, 16)),
    "ragged_dot_gradient": (_with_gradient(_ragged), (8, 8), (4, 8, 16)),
    "reductions": (
        lambda x: (x.sum(0), x.max((1, 2)), x.min(), (x > 0).any(1), (x > 0).all(0), x.prod(2)),
        (8, 4, 4),
    ),
    "argmax": (lambda x: x.argmax(1), (8, 8)),
    "cumsum": (lambda x: jnp.cumsum(x, 1), (8, 8)),
    "pool": (_with_gradient(_pool), (4, 4, 4, 8)),
    "conv": (_with_gradient(_conv((2, 2))), (4, 6, 6, 8), (3, 3, 8, 4)),
    "conv_nchw": (
        _conv(layout=("NCHW", "OIHW", "NCHW"), rhs_dilation=(2, 1)),
        (4, 8, 6, 6),
        (4, 8, 3, 3),
    ),
    "conv_transposed": (
        _conv(padding=[(1, 1)] * 2, lhs_dilation=(2, 2)),
        (4, 3, 3, 8),
        (3, 3, 8, 4),
    ),
    "conv_groups": (_with_gradient(_conv(feature_group_count=2)), (4, 4, 4, 8), (3, 3, 4, 8)),
    "conv_depthwise": (_with_gradient(_conv(feature_group_count=8)), (4, 4, 4, 8), (3, 3, 1, 8)),
    "conv_batch_groups": (_conv(batch_group_count=2), (8, 4, 4, 4), (3, 3, 4, 8)),
    "lookup": (lambda t, i: t.at[i].get(mode="clip"), (16, 8), ((8, 2), -20, 20)),
    "lookup_two_indices": (lambda t, i, j: t[i, j], (8, 8, 4), ((8,), -9, 12), ((8,), 0, 8)),
    "take_along_axis": (lambda x, i: jnp.take_along_axis(x, i, 2), (4, 2, 16), ((4, 2, 2), 0, 16)),
    "gather_windows": (_windows, (8, 8, 8), ((8,), 0, 8)),
    "scatter_add": (lambda t, i, u: t.at[i].add(u), (16, 8), ((8,), -20, 20), (8, 8)),
    "scatter_max": (lambda t, i, u: t.at[i].max(u), (16, 4), ((8,), 0, 16), (8, 4)),
    "scatter_set": (lambda t, u: t.at[jnp.array([5, 0, 9, 14])].set(u), (16, 8), (4, 8)),
    "scatter_two_indices": (
        lambda t, i, j, u: t.at[i, j].add(u),
        (8, 8),
        ((8,), 0, 10),
        ((8,), 0, 8),
        (8,),
    ),
    "scatter_batched": (
        lambda x, i: jax.grad(lambda x: (jnp.take_along_axis(x, i, 1) ** 2).sum())(x),
        (8, 16),
        ((8, 4), 0, 16),
    ),
    "scatter_windows": (
        lambda x, i: jax.grad(lambda x: (_windows(x, i) ** 2).sum())(x),
        (8, 8, 8),
        ((8,), 0, 6),
    ),
    "sort": (lambda x, y: lax.sort((x, y), 1), (8, 8, 2), (8, 8, 2)),
    "top_k": (lambda x: lax.top_k(x, 2), (4, 2, 8)),
    "approx_top_k": (lambda x: lax.approx_max_k(x, 2), (8, 16)),
    "fft": (lambda x: (jnp.fft.rfft(x), jnp.fft.fft2(x)), (8, 4, 8)),
    "dropout": (
        lambda x, s: x * jax.random.bernoulli(_key(s), 0.5, x.shape),
        (8, 8),
        ((2,), 0, 99),
    ),
    "random_bits": (lambda s: lax.rng_bit_generator(s.astype(jnp.uint32), (8, 8)), ((4,), 0, 99)),
    "cholesky": (lambda x: jnp.linalg.cholesky(x @ x.mT + 4 * jnp.eye(4)), (8, 4, 4)),
    "triangular_solve": (
        lambda a, b: lax.linalg.triangular_solve(a + 4 * jnp.eye(4), b, left_side=True),
        (2, 4, 4),
        (2, 4, 8),
    ),
    "qr": (lambda x: jnp.linalg.qr(x)[1], (8, 4, 4)),
    "scan": (_scan, (3, 8, 8), (8, 8)),
    "scan_gradient": (
        _with_gradient(lambda w, x: jax.checkpoint(_scan)(w, x)[0]),
        (3, 8, 8),
        (8, 8),
    ),
    "nested_loops": (_nested_loops, (8, 8), (8, 8)),
    "dead_carry": (_dead_carry, (8, 8), (8, 8)),
    "dead_barrier": (lambda x, w: lax.optimization_barrier((x @ w, w @ x))[0], (8, 8), (8, 8)),
    "switch": (_switch, (8, 8), (8, 8), ((), 0, 3)),
    "barrier": (_barrier, (8, 8), (8, 8)),
}


def sample(name, seed=0):
    function, *shapes = SAMPLES[name]
    rng = np.random.default_rng(seed)
    return function, [
        rng.integers(*s[1:], s[0], np.int32)
        if s and isinstance(s[0], tuple)
        else rng.standard_normal(s, np.float32)
        for s in shapes
    ]
