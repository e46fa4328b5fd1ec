"""StableHLO as it is really saved, and as it gets damaged."""

import gzip
import io

import jax
import jax.numpy as jnp
import pytest
from harness import plan, shaped, specs, trial
from op_samples import sample

from shardwright import InputError
from shardwright.frontends.stablehlo_file import read_file


def step(params, x):
    values, _ = jax.lax.top_k(jax.scipy.special.erf(x @ params["w"]), 2)
    return {"w": params["w"] * 2}, values


ARGS = ({"w": shaped(16, 8)}, shaped(32, 16))
JITTED = jax.jit(step, donate_argnums=0)
TEXT = JITTED.lower(*ARGS).as_text(debug_info=True)


def bytecode():
    buffer = io.BytesIO()
    JITTED.lower(*ARGS).compiler_ir().operation.write_bytecode(buffer)
    return buffer.getvalue()


FORMS = {
    "text": TEXT.encode,
    "gzip": lambda: gzip.compress(TEXT.encode()),
    "windows": lambda: TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell": lambda: TEXT.replace("\n", "\r\n").encode("utf-16"),
    "banner": lambda: f"WARNING: no GPU found\n// -----// IR Dump //----- //\n{TEXT}".encode(),
    "bytecode": bytecode,
    "portable": lambda: jax.export.export(JITTED)(*ARGS).mlir_module_serialized,
    "exported": lambda: bytes(jax.export.export(JITTED)(*ARGS).serialize()),
}


def saved(tmp_path, data):
    path = tmp_path / "model.mlir"
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    return path


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_function_s_own_program(tmp_path, form):
    program = read_file(saved(tmp_path, FORMS[form]()))
    assert [(a.name, a.donated) for a in program.arguments] == [("params.w", True), ("x", False)]
    assert program.fingerprint() == plan(JITTED, *ARGS)._record.fingerprint
    dot = next(op for op in program.body.ops if op.name == "stablehlo.dot_general")
    assert (dot.location.file, dot.location.line) == (__file__, step.__code__.co_firstlineno + 1)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("share", [0.3, 0.6, 0.95])
def test_a_truncated_file(tmp_path, form, share):
    data = FORMS[form]()
    with pytest.raises(InputError, match=r"model\.mlir.*truncated"):
        read_file(saved(tmp_path, data[: int(len(data) * share) // 2 * 2]))


@pytest.mark.parametrize("name", ["conv", "pool", "scatter_batched", "sort", "scan_gradient"])
def test_serialising_keeps_the_fingerprint(tmp_path, name):
    function, args = sample(name)
    exported = jax.export.export(jax.jit(function))(*args)
    forms = (jax.jit(function).lower(*args).as_text(), bytes(exported.serialize()))
    assert len({read_file(saved(tmp_path, data)).fingerprint() for data in forms}) == 1


def test_a_file_without_names_or_lines_gets_its_own(tmp_path):
    path = saved(tmp_path, JITTED.lower(*ARGS).as_text())
    program = read_file(path)
    assert [argument.name for argument in program.arguments] == ["arg0", "arg1"]
    assert str(program.body.ops[0].location) == f"{path}:3"


def test_dynamic_shapes(tmp_path):
    shape = jax.export.symbolic_shape("b, 4")
    exported = jax.export.export(jax.jit(jnp.sin))(jax.ShapeDtypeStruct(shape, "float32"))
    with pytest.raises(InputError, match=r"dynamic shape tensor<\?x4xf32>"):
        read_file(saved(tmp_path, bytes(exported.serialize())))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("", "is empty"),
        ("HloModule jit_step\nENTRY main {}", "this is HLO"),
        (b"\x89PNG\r\n\x1a\n\x00\x00\xff", "not text"),
        ("module {}", "expected a function named main"),
        (
            "func.func @main(%a: tensor<4xf32>) -> tensor<4xf32> {\n%0 = stablehlo.nope %a\n}",
            r"mlir:2:\d+: ",
        ),
        (
            "func.func @main() {\ncall @main() : () -> ()\nreturn\n}",
            "calls itself",
        ),
    ],
)
def test_other_files(tmp_path, data, message):
    with pytest.raises(InputError, match=message):
        read_file(saved(tmp_path, data))


ANNOTATED = """
func.func @main(%a: tensor<8x16xf32>
                    {mhlo.sharding = "{devices=[2,1,4]<=[8] last_tile_dim_replicate}"},
                %b: tensor<16x8xf32>) -> tensor<8x8xf32> {
  %0 = stablehlo.dot %a, %b : (tensor<8x16xf32>, tensor<16x8xf32>) -> tensor<8x8xf32>
  %1 = stablehlo.custom_call @Sharding(%0) {mhlo.sharding = "{devices=[1,8]0,1,2,3,4,5,6,7}"}
      : (tensor<8x8xf32>) -> tensor<8x8xf32>
  %2 = stablehlo.composite "my.double" %1 {decomposition = @double}
      : (tensor<8x8xf32>) -> tensor<8x8xf32>
  return %2 : tensor<8x8xf32>
}
func.func private @double(%x: tensor<8x8xf32>) -> tensor<8x8xf32> {
  %0 = stablehlo.add %x, %x : tensor<8x8xf32>
  return %0 : tensor<8x8xf32>
}
"""


def test_annotations_in_a_file_are_obeyed(tmp_path):
    found = plan(saved(tmp_path, ANNOTATED))
    assert specs(found)["arg0"] == ("x", None)
    assert found.out_shardings().spec == jax.P(None, ("x", "y"))
    trial(found)
    assert found.jit()(jnp.ones((8, 16)), jnp.ones((16, 8))).tolist() == [[32] * 8] * 8


def test_annotations_for_another_machine(tmp_path):
    with pytest.raises(InputError, match=r"model.mlir:6: it does not cover the 16 devices"):
        plan(saved(tmp_path, ANNOTATED), hardware="v5e:4x4")
