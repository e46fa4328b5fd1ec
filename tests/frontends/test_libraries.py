"""Models as Flax, Equinox and optax users write them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import assert_same, plan, specs
from jax import P

optax = pytest.importorskip("optax")
X = np.random.default_rng(0).standard_normal((16, 8), np.float32)


def test_flax_linen_with_a_train_state_and_dropout():
    nn = pytest.importorskip("flax.linen")
    from flax.training.train_state import TrainState

    model = nn.Sequential(
        [nn.Dense(32), nn.gelu, nn.Dropout(0.2, deterministic=False), nn.Dense(8)]
    )
    params = model.init(jax.random.key(0), X)
    state = TrainState.create(apply_fn=model.apply, params=params, tx=optax.adamw(1e-2, eps=1e-3))

    def step(state, x, key):
        def loss(params):
            return jnp.mean((state.apply_fn(params, x, rngs={"dropout": key}) - x) ** 2)

        return state.apply_gradients(grads=jax.grad(loss)(state.params)), jax.random.split(key)[0]

    key = jax.random.key(1)
    found = plan(step, state, X, key, pins={"state.params.*.kernel": P("x", "y"), "x": P("y")})
    assert "state.opt_state.0.mu.params.layers_0.kernel" in specs(found)
    fast, actual, expected = found.jit(), (state, key), (state, key)
    for _ in range(2):  # what a step gives is fit for the next
        actual, expected = fast(actual[0], X, actual[1]), jax.jit(step)(expected[0], X, expected[1])
    assert_same(actual[0], expected[0])
    assert actual[1] == expected[1]


def test_flax_nnx():
    nnx = pytest.importorskip("flax.nnx")
    graph, params = nnx.split(nnx.Linear(8, 16, rngs=nnx.Rngs(0)))

    def step(params, x):
        return jax.grad(lambda params: jnp.tanh(nnx.merge(graph, params)(x)).sum())(params)

    found = plan(step, params, X, pins={"params.kernel": P(None, "y"), "x": P("x")})
    assert specs(found)["params.kernel.value"] == (None, "y")
    assert_same(found.jit()(params, X), step(params, X))


def test_equinox_with_leaves_that_are_not_arrays():
    eqx = pytest.importorskip("equinox")
    layers = [eqx.nn.MLP(8, 8, 32, 2, key=jax.random.key(0)), eqx.nn.Dropout(inference=True)]
    model, optimizer = eqx.nn.Sequential(layers), optax.sgd(0.1, momentum=0.9)
    state = optimizer.init(eqx.filter(model, eqx.is_array))

    @eqx.filter_jit
    def step(model, state, x):
        grads = eqx.filter_grad(lambda model: jnp.mean(jax.vmap(model)(x) ** 2))(model)
        updates, state = optimizer.update(grads, state)
        return eqx.apply_updates(model, updates), state

    found = plan(step, model, state, X, pins={"model.*.weight": P("y"), "x": P("x")})
    actual, expected = found.jit()(model, state, X), step(model, state, X)
    assert actual[0].layers[0].activation is model.layers[0].activation
    assert actual[0].layers[0].layers[1].weight.sharding.spec == P("y", None)
    assert_same(eqx.filter(actual, eqx.is_array), eqx.filter(expected, eqx.is_array))
