"""Propagation through StableHLO, judged by Shardy wherever no axis is contested."""

import gzip
import re

import jax
import numpy as np
import pytest
from annotated import answer, command, refusal
from jax.extend.mlir import ir, passmanager
from jax.interpreters import mlir
from op_samples import sample

from shardwright.frontends.stablehlo_file import read_stablehlo
from shardwright.mesh.stablehlo_notes import notes_of, own_mesh

T = "tensor<8x16xf32>"


def on(dims, more=""):
    return f"{{sdy.sharding = #sdy.sharding<@m, [{dims}]{more}>}}".replace("'", '"')


def module(arguments, body, results=T):
    text = f"func.func @main({arguments}) -> ({results}) {{\n{body}\n}}"
    return f'sdy.mesh @m = <["x"=2, "y"=4]>\n{text}'.replace("'", '"')


def boundary(text):
    """The shardings that a module states for its arguments and results, as text."""
    program = read_stablehlo(text, "written")
    notes = notes_of(program, own_mesh(program), {}, {})
    demands = [*map(notes.on_values.get, program.body.arguments)]
    demands += map(notes.on_results.get, range(len(program.results)))
    ranks = (end.type.rank for end in program.arguments + program.results)
    return [
        str(d.sharding) if d else f"P({', '.join(['None'] * n)})" for d, n in zip(demands, ranks)
    ]


def by_shardy(text):
    with mlir.make_ir_context(), ir.Location.unknown():
        parsed = ir.Module.parse(text)
        passmanager.PassManager.parse("builtin.module(sdy-propagation-pipeline)").run(
            parsed.operation
        )
        return str(parsed)


def propagated(tmp_path, text, *options):
    result = command(tmp_path, "propagate", text, *options)
    assert result.exit_code == 0, result.stderr
    return result.stdout


ADD = f"%0 = stablehlo.add %a, %b : {T}\nreturn %0 : {T}"
TANH = f"%0 = stablehlo.tanh %a : {T}\nreturn %0 : {T}"
XY, X, Y, YX = "P('x', 'y')", "P('x', None)", "P(None, 'y')", "P('y', 'x')"
WHOLE = "P(None, None)"
LOOP = f"""%n = stablehlo.constant dense<0> : tensor<i32>
    %r:2 = stablehlo.while(%i = %n, %h = %a) : tensor<i32>, {T}
    cond {{
      %c = stablehlo.compare LT, %i, %i : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %c : tensor<i1>
    }} do {{
      %t = stablehlo.multiply %h, %b : {T}
      stablehlo.return %i, %t : tensor<i32>, {T}
    }}
    return %r#1 : {T}"""
CASES = {
    "forward": (module(f"%a: {T} " + on("{'x'}, {}"), TANH), [X, X]),
    "backward": (module(f"%a: {T}", TANH, f"{T} " + on("{}, {'y'}")), [Y, Y]),
    "open dims take more": (
        module(f"%a: {T} " + on("{'x'}, {?}") + f", %b: {T} " + on("{?}, {'y'}"), ADD),
        [XY, XY, XY],
    ),
    "closed dims do not": (
        module(f"%a: {T} " + on("{'x'}, {}") + f", %b: {T} " + on("{}, {'y'}"), ADD),
        [X, Y, XY],
    ),
    "an open dim takes minor axes": (
        module(f"%a: {T} " + on("{'x', ?}, {}") + f", %b: {T} " + on("{'x', 'y'}, {}"), ADD),
        ["P(('x', 'y'), None)"] * 3,
    ),
    "a replicated axis is barred": (
        module(
            f"%a: {T} " + on("{?}, {?}", ", replicated={'x'}") + f", %b: {T} " + on("{'x'}, {'y'}"),
            ADD,
        ),
        [Y, XY, XY],
    ),
    "the first priority wins": (
        module(f"%a: {T} " + on("{'x'}p1, {'y'}p1") + f", %b: {T} " + on("{'y'}p0, {'x'}p0"), ADD),
        [XY, YX, YX],
    ),
    "and the other way round": (
        module(f"%a: {T} " + on("{'x'}p1, {'y'}p1") + f", %b: {T} " + on("{'y'}p2, {'x'}p2"), ADD),
        [XY, YX, XY],
    ),
    "a reshape cuts an axis": (
        module(
            f"%a: {T} " + on("{'y'}, {}"),
            f"%0 = stablehlo.reshape %a : ({T}) -> tensor<2x4x16xf32>\n"
            f"%1 = stablehlo.reshape %0 : (tensor<2x4x16xf32>) -> {T}\nreturn %1 : {T}",
        ),
        ["P('y', None)"] * 2,
    ),
    "a contraction": (
        module(
            f"%a: {T} " + on("{'x'}, {'y'}") + ", %b: tensor<16x16xf32>",
            f"%0 = stablehlo.dot %a, %b : ({T}, tensor<16x16xf32>) -> {T}\nreturn %0 : {T}",
        ),
        [XY, "P('y', None)", X],
    ),
    "a loop": (module(f"%a: {T}, %b: {T} " + on("{'x'}, {'y'}"), LOOP), [XY] * 3),
    "a call": (
        module(f"%a: {T}", f"%0 = call @f(%a) : ({T}) -> {T}\nreturn %0 : {T}")
        + f"\nfunc.func private @f(%a: {T}) -> {T} {{\n"
        + f'%0 = sdy.sharding_constraint %a <@m, [{{"x"}}, {{}}]> : {T}\nreturn %0 : {T}\n}}',
        [X, X],
    ),
    "an op's own sharding": (
        module(
            f"%a: {T}",
            TANH.replace(
                "%a", "%a {sdy.sharding = #sdy.sharding_per_value<[<@m, [{'x', ?}, {?}]>]>}"
            ),
        ),
        [X, X],
    ),
    "a constraint is for its users": (
        module(
            f"%a: {T} " + on("{'x'}, {}"),
            f"%0 = sdy.sharding_constraint %a <@m, [{{}}, {{'y'}}]> : {T}\n"
            f"%1 = stablehlo.tanh %0 : {T}\n%2 = stablehlo.sine %a : {T}\nreturn %1, %2 : {T}, {T}",
            f"{T}, {T}",
        ),
        [X, Y, X],
    ),
    "a barrier": (
        module(
            f"%a: {T} " + on("{'x'}, {?}"),
            f"%0 = sdy.propagation_barrier %a allowed_direction=BACKWARD : {T}\n"
            f"%1 = stablehlo.tanh %0 : {T}\nreturn %1, %1 : {T}, {T}",
            f"{T}, {T} " + on("{?}, {'y'}"),
        ),
        [XY, Y, Y],
    ),
    "a group": (
        module(
            f"%a: {T} " + on("{'x'}, {'y'}") + f", %b: {T}",
            f"sdy.sharding_group %a group_id=7 : {T}\n%0 = stablehlo.tanh %b : {T}\n"
            f"sdy.sharding_group %0 group_id=7 : {T}\nreturn %0 : {T}",
        ),
        [XY] * 3,
    ),
    "a boundary that nobody asked for divides": (
        module(
            f"%a: {T} " + on("{'y'}, {}"),
            f"%0 = stablehlo.slice %a [0:6, 0:16] : ({T}) -> tensor<6x16xf32>\nreturn %0 : "
            "tensor<6x16xf32>",
            "tensor<6x16xf32>",
        ),
        ["P('y', None)", "P('y:(1)2', None)"],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_boundary_is_as_stated_and_as_shardy_finds(tmp_path, name):
    text, expected = CASES[name]
    written = propagated(tmp_path, text)
    assert boundary(written) == expected
    if name != "a boundary that nobody asked for divides":  # Shardy leaves that to XLA's export
        assert boundary(by_shardy(text)) == expected
    assert propagated(tmp_path, written) == written


@pytest.mark.parametrize(
    "name",
    "broadcast transpose reshape_merge slice pad concatenate reverse dot reductions conv_nchw "
    "conv_groups pool lookup scatter_add scan_gradient switch barrier".split(),
)
def test_agrees_with_shardy_from_each_dim_of_an_op(tmp_path, name):
    function, args = sample(name)
    mesh = jax.sharding.Mesh(np.array(jax.devices()).reshape(2, 4), ("x", "y"))
    for dim in (d for d, size in enumerate(args[0].shape) if size % 2 == 0):
        given = [jax.NamedSharding(mesh, jax.P(*[None] * dim, "x")), *[None] * (len(args) - 1)]
        text = jax.jit(function, in_shardings=given).lower(*args).as_text()
        program = read_stablehlo(text, name)
        ends = zip(
            program.arguments + program.results,
            boundary(propagated(tmp_path, text)),
            boundary(by_shardy(text)),
        )
        for end, ours, theirs in ends:
            assert ours == theirs or any(size % 2 for size in end.type.shape), (dim, end.name)


def test_hlo_shardings_imply_their_mesh_and_stay_in_their_notation(tmp_path):
    text = f"""func.func @f(
      %a: {T} {{mhlo.sharding = "{{devices=[2,1,4]<=[8] last_tile_dim_replicate}}"}},
        %b: {T}) -> {T} {{
      %c = stablehlo.custom_call @Sharding(%b) {{backend_config = "unspecified_dims=[0]",
        mhlo.sharding =
          "\\08\\03\\1A\\03\\01\\04\\02\\22\\08\\00\\04\\01\\05\\02\\06\\03\\07\\30\\01"}}
        : ({T}) -> {T}
      %0 = stablehlo.add %a, %c : {T}
      return %0 : {T}
    }}"""
    written = propagated(tmp_path, text)
    assert "sdy" not in written and "@f(" in written
    assert re.search(
        r'-> \(tensor<8x16xf32> \{mhlo.sharding = "\{devices=\[2,4\]<=\[8\]\}"', written
    )
    assert boundary(written) == boundary(propagated(tmp_path, text, "--to", "sdy")) == [X, XY, XY]


def test_devices_in_another_order_stay_so(tmp_path):
    marked = '{mhlo.sharding = "{devices=[2,2]0,1,3,2}"}'
    text = (
        f"func.func @main(%a: {T} {marked}) -> tensor<16xf32> "
        f"{{\n%z = stablehlo.constant dense<0.0> : tensor<f32>\n"
    )
    text += "%0 = stablehlo.reduce(%a init: %z) applies stablehlo.add across dimensions = [0] "
    text += f": ({T}, tensor<f32>) -> tensor<16xf32>\nreturn %0 : tensor<16xf32>\n}}"
    assert "{devices=[2,2]0,3,1,2 last_tile_dim_replicate}" in propagated(tmp_path, text)
    found = answer(tmp_path, "partition", text, "--run")
    assert "replica_groups = dense<[[0, 3], [1, 2]]>" in found["text"] and found["run"][0]["agrees"]


def test_tilings_that_share_no_mesh(tmp_path):
    arguments = ", ".join(
        f'%{name}: {T} {{mhlo.sharding = "{{devices=[{tiles}]<=[6]}}"}}'
        for name, tiles in (("a", "2,3"), ("b", "3,2"))
    )
    assert "no one mesh" in refusal(
        tmp_path, "propagate", f"func.func @main({arguments}) -> {T} {{\n{ADD}\n}}"
    )


def test_an_op_without_a_rule_stops_it_with_a_warning(tmp_path):
    text = module(
        f"%a: {T} " + on("{'x'}, {}"),
        f"%0 = stablehlo.custom_call @flash(%a) : ({T}) -> {T}\nreturn %0 : {T}",
    )
    assert "model.mlir:3: flash has no sharding rule" in command(tmp_path, "propagate", text).errors
    assert boundary(propagated(tmp_path, text)) == [X, WHOLE]
    assert boundary(propagated(tmp_path, text, "--rule", "flash=b _ -> b _")) == [X, X]


@pytest.mark.parametrize("model", ["hf_t5small_grad", "llama8b_scan_remat_train"])
def test_a_real_model_keeps_its_batch_split(tmp_path, shared_models, model):
    text = gzip.decompress((shared_models / f"{model}.mlir.gz").read_bytes())
    program = read_stablehlo(text.decode(), model)
    pins = [
        f"--pin={a.name}=x" for a in program.arguments if a.type.rank == 2 and a.type.dtype == "i32"
    ]
    written = propagated(tmp_path, text, "--mesh", "x=2,y=4", *pins)
    matmuls = re.findall(r"stablehlo.dot_general.*", written)
    assert sum('{"x"}' in line for line in matmuls) > len(matmuls) / 2
    assert [a.name for a in read_stablehlo(written, model).arguments] == [
        a.name for a in program.arguments
    ]
