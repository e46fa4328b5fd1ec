"""One step of decoding with a Llama: a token for each sequence, and a KV cache updated in place."""

from dataclasses import replace

import jax
import jax.numpy as jnp

from shardwright.examples import llama
from shardwright.examples.training import Example, Tree, shaped


def example(config: llama.Config) -> Example:
    def step(
        params: Tree, cache: Tree, tokens: jax.Array, position: jax.Array
    ) -> tuple[jax.Array, Tree]:
        x, updated = params["embed"][tokens][:, None], []
        for layer, past in zip(params["layers"], cache):
            q, k, v = llama.project(config, layer, x, position[None])
            k = jax.lax.dynamic_update_slice_in_dim(past["k"], k, position, axis=1)
            v = jax.lax.dynamic_update_slice_in_dim(past["v"], v, position, axis=1)
            x += llama.attend(layer, q, k, v, position[None])
            x += llama.gated_mlp(layer, llama.rms_norm(x, layer["mlp_norm"]))
            updated.append({"k": k, "v": v})
        logits = llama.linear(llama.rms_norm(x[:, 0], params["norm"]), params["head"])
        return logits.astype(jnp.float32), updated

    params = llama.weights(replace(config, scanned=False), dtype=config.dtype)
    past = shaped(
        config.batch, config.length, config.kv_heads, config.head_size, dtype=config.dtype
    )
    cache = [{"k": past, "v": past}] * config.layers
    return Example(
        step, (params, cache, shaped(config.batch, dtype="int32"), shaped(dtype="int32")), (1,)
    )
