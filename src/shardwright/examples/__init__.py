"""Real architectures in plain JAX, at full and tiny size. None needs weights to be planned."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from shardwright.errors import InputError, suggestion
from shardwright.examples import convnet, decode, llama, moe
from shardwright.examples.training import Example

EXAMPLES: dict[str, Callable[[], Example]] = {
    "llama-8b": partial(llama.example, llama.LLAMA_8B),
    "llama-8b-unrolled": partial(llama.example, replace(llama.LLAMA_8B, scanned=False)),
    "llama-70b": partial(llama.example, llama.LLAMA_70B),
    "llama-tiny": partial(llama.example, llama.TINY),
    "llama-tiny-unrolled": partial(llama.example, replace(llama.TINY, scanned=False)),
    "moe-8x7b": partial(moe.example, replace(llama.LLAMA_8B, vocabulary=32000, batch=256), 8),
    "moe-tiny": partial(moe.example, llama.TINY, 4),
    "convnet": partial(convnet.example, convnet.FULL),
    "convnet-tiny": partial(convnet.example, convnet.TINY),
    "decode-8b": partial(decode.example, replace(llama.LLAMA_8B, batch=64, length=8192)),
    "decode-tiny": partial(decode.example, llama.TINY),
}
_SHORT = {"llama": "llama-8b", "moe": "moe-8x7b", "decode": "decode-8b"}


def example(name: str) -> Example:
    key = name.lower().replace("_", "-")
    key = _SHORT.get(key, key)
    if key not in EXAMPLES:
        hint = suggestion(key, EXAMPLES) or "."
        raise InputError(
            f"there is no example {name!r}{hint} The examples are {', '.join(EXAMPLES)}"
        )
    return EXAMPLES[key]()
