"""A plan runs on JAX's multi-host runtime: two processes with two devices each, over gloo."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

# Gloo picks its own address, so the processes get a network that has nothing but loopback.
ISOLATED = ["unshare", "--net", "--uts", "--map-root-user"]
PORT = 29517


def worker(rank):
    import jax
    import numpy as np

    address = f"127.0.0.1:{PORT}"
    jax.distributed.initialize(
        address, 2, rank, coordinator_bind_address=address, cluster_detection_method="deactivate"
    )
    import shardwright

    def step(w, x):
        loss, gradient = jax.value_and_grad(lambda w: (jax.numpy.tanh(x @ w) ** 2).mean())(w)
        return w - gradient, loss

    args = tuple(np.random.default_rng(0).standard_normal((2, 16, 16), np.float32))
    pins = {"w": jax.P("x", "y"), "x": jax.P("x")}
    plan = shardwright.plan(step, *args, hardware="v5e:2x2", pins=pins, donate_argnums=0)
    assert any("x" in c["axes"] for c in plan.as_dict()["collectives"])  # x crosses the processes
    placed = [
        jax.make_array_from_callback(a.shape, s, a.__getitem__)
        for a, s in zip(args, plan.in_shardings())
    ]
    for actual, expected in zip(plan.jit()(*placed), jax.jit(step)(*args)):
        assert not actual.is_fully_addressable
        for shard in actual.addressable_shards:
            np.testing.assert_allclose(shard.data, np.asarray(expected)[shard.index], atol=1e-5)
    print(f"process {rank} agrees")


def launch():
    """Runs inside the new namespaces."""
    import fcntl
    import struct

    socket.sethostname("localhost")
    with socket.socket() as control:
        fcntl.ioctl(control, 0x8914, struct.pack("16sH22x", b"lo", 1))  # SIOCSIFFLAGS: up
    workers = [subprocess.Popen([sys.executable, __file__, str(rank)]) for rank in range(2)]
    try:
        sys.exit(max(abs(process.wait(timeout=240)) for process in workers))
    finally:
        for process in workers:
            process.kill()


def test_two_processes_give_the_unsharded_values():
    try:
        subprocess.run([*ISOLATED, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("this machine cannot make a network namespace")
    environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    done = subprocess.run(
        [*ISOLATED, sys.executable, str(Path(__file__))],
        env=environment
        | {"JAX_NUM_CPU_DEVICES": "2", "JAX_CPU_COLLECTIVES_IMPLEMENTATION": "gloo"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    assert "process 0 agrees" in done.stdout and "process 1 agrees" in done.stdout


if __name__ == "__main__":
    worker(int(sys.argv[1])) if sys.argv[1:] else launch()
