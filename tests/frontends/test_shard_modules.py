"""Modules in the shard dialect: several grids, run-time sizes, calls, and what is refused."""

import re

import pytest
from annotated import answer, command, mlir_opt, needs_mlir_opt, refusal, simulated
from dialect_samples import annotated_sample, note, on_grid, spelled

from shardwright.pipeline.annotated import shard_unit


def function(arguments, body, result, name="f"):
    return spelled(
        f"func.func @{name}({arguments}) -> ({result}) {{\n{body}\nreturn %r : {result}\n}}\n"
    )


def moved(whole, source, target, more=""):
    return function(
        f"%a: {whole}{more}",
        note("%b", "%a", source, whole) + note("%r", "%b", target, whole, True),
        whole,
    )


TWO_GRIDS = "shard.grid @h(shape = 3)\n" + on_grid(
    (2, 2),
    function(
        "%a: <12x4>, %b: <12x4>",
        note("%x", "%a", "[[0], [1]]", "<12x4>")
        + note("%y", "%b", "[[0]]", "<12x4>", grid="@h")
        + "%r = arith.addf %x, %y : <12x4>",
        "<12x4>",
    ),
)
MATMUL = """%c0 = arith.constant 0 : index
    %zero = arith.constant 0.0 : f32
    %n = tensor.dim %x, %c0 : <?x8>
    %e = tensor.empty(%n) : <?x4>
    %o = linalg.fill ins(%zero : f32) outs(%e : <?x4>) -> <?x4>
    %r = linalg.matmul ins(%x, %w : <?x8>, <8x4>) outs(%o : <?x4>) -> <?x4>"""
MODULES = {
    "two grids": (TWO_GRIDS, "(%arg0: tensor<6x2xf32>, %arg1: tensor<4x4xf32>)"),
    "a grid of run-time size": (
        on_grid(("?", 2), moved("<8x8>", "[[0], [1]]", "[[1], [0]]")),
        "(%arg0: tensor<?x4xf32>) -> tensor<4x?xf32>",
    ),
    "gathered from it": (on_grid(("?",), moved("<8x8>", "[[0]]", "[[]]")), "-> tensor<8x8xf32>"),
    "moved along it": (
        on_grid(("?", "?"), moved("<8x8>", "[[1, 0]]", "[[], [1, 0]]")),
        "shard.all_to_all",
    ),
    "dims of run-time size": (
        on_grid((2, 2), moved("<?x?>", "[[0], [1]] halo_sizes = [1, 0, 0, 1]", "[[1], [0]]")),
        "shard.send",
    ),
    "a matmul of them": (
        on_grid(
            (2, "?"),
            function(
                "%a: <?x8>, %w: <8x4>", note("%x", "%a", "[[0], [1]]", "<?x8>") + MATMUL, "<?x4>"
            ),
        ),
        "shard.all_reduce",
    ),
    "halos of run-time size": (
        on_grid(
            (4,),
            moved("<8>", "[[0]] halo_sizes = [%k, 0]", "[[0]] halo_sizes = [2, %k]", ", %k: i64"),
        ),
        "halo_sizes = [2, %arg1]",
    ),
    "offsets of run-time size": (
        on_grid(
            (2,),
            function(
                "%a: <8>, %k: i64",
                note("%x", "%a", "[[0]] sharded_dims_offsets = [0, %k, 8]", "<8>")
                + "%e = tensor.empty() : <8>\n%s = linalg.exp ins(%x : <8>) outs(%e : <8>) -> <8>\n"
                + "%r = tosa.reduce_sum %s {axis = 0 : i32} : (<8>) -> <1>",
                "<1>",
            ),
        ),
        "(%arg0: tensor<?xf32>, %arg1: i64) -> tensor<1xf32>",
    ),
    "a constant for an offset": (
        on_grid(
            (2,),
            moved("<8>", "[[0]] sharded_dims_offsets = [0, %k, 8]", "[[]]").replace(
                "{\n", "{\n%k = arith.constant 3 : i64\n"
            ),
        ),
        "shard.all_gather",
    ),
    "a call": (
        on_grid(
            (2,),
            function("%a: <8>", "%r = func.call @inner(%a) : (<8>) -> <8>", "<8>"),
            function(
                "%a: <8>",
                note("%b", "%a", "[[0]]", "<8>") + "%r = math.exp %b : <8>",
                "<8>",
                "inner",
            ),
        ),
        "@f(%arg0: tensor<4xf32>) -> tensor<4xf32>",
    ),
    "one tensor like another": (
        on_grid(
            (2,),
            function(
                "%a: <8>, %b: <8>",
                note("%x", "%a", "[[0]]", "<8>")
                + (
                    "%s = shard.get_sharding %x : <8> -> !shard.sharding\n%r = shard.shard %b to "
                    "%s : <8>"
                ),
                "<8>",
            ),
        ),
        "%arg1: tensor<4xf32>",
    ),
}


@pytest.mark.parametrize("name", MODULES)
def test_partitions_to_the_right_values(name):
    text, expected = MODULES[name]
    assert expected in simulated(text)[0]
    assert expected in simulated(shard_unit(text, "model.mlir").propagated_text())[0]


@needs_mlir_opt
@pytest.mark.parametrize("name", MODULES)
def test_mlir_opt_verifies_it(name):
    unit = shard_unit(MODULES[name][0], "model.mlir")
    assert "shard.shard " in mlir_opt(unit.propagated_text())
    assert "shard.shard " not in mlir_opt(unit.partitioned_text())


def test_get_sharding_is_answered():
    body = note("%x", "%a", "[[], [0]] halo_sizes = [1, 0]", "<4x8>")
    body += "%y = math.exp %x : <4x8>\n%r = shard.get_sharding %y : <4x8> -> !shard.sharding"
    text = shard_unit(
        on_grid((2,), function("%a: <4x8>", body, "!shard.sharding")), "m"
    ).partitioned_text()
    assert "get_sharding" not in text and "split_axes = [[], [0]] halo_sizes = [1, 0]" in text


def matmul(left, right, out, result):
    given = zip(("%a", "%b", "%o"), (left, right, out), ("<8x4>", "<4x12>", "<8x12>"))
    body = "".join(note(f"{v}{v[1]}", v, s, t, True) if s else "" for v, s, t in given)
    a, b, o = (f"{v}{v[1]}" if s else v for v, s in zip(("%a", "%b", "%o"), (left, right, out)))
    body += (
        f"%{'m' if result else 'r'} = linalg.matmul ins({a}, {b} : <8x4>, <4x12>) outs({o} : "
        "<8x12>) -> <8x12>\n"
    )
    body += note("%r", "%m", result, "<8x12>") if result else ""
    return on_grid((2, 2), function("%a: <8x4>, %b: <4x12>, %o: <8x12>", body, "<8x12>"))


@needs_mlir_opt
@pytest.mark.parametrize(
    "given",
    [
        ("[[0]]", None, None, None),
        (None, "[[], [1]]", None, None),
        ("[[0], [1]]", None, None, None),
        ("[[], [0]]", "[[0]]", None, "[[]]"),
        (None, None, "[[1, 0]]", None),
        (None, None, None, "[[1], [0]]"),
    ],
    ids=str,
)
def test_linalg_gets_the_types_and_collectives_that_mlir_opt_gives_it(given):
    def facts(text):
        matmuls = re.findall(r"linalg.matmul ins\(.*? : (.*?)\) .* -> (.*)", text)
        return (
            re.findall("func.func.*", text),
            matmuls,
            re.findall(r"shard.(all_\w+) \S+ (.*)", text),
        )

    text, each = matmul(*given), "--pass-pipeline=builtin.module(func.func({}))"
    theirs = mlir_opt(text, each.format("sharding-propagation,shard-partition"))
    assert facts(mlir_opt(simulated(text)[0])) == facts(theirs)
    ours_completed = shard_unit(text, "model.mlir").propagated_text()
    assert facts(mlir_opt(ours_completed, each.format("shard-partition"))) == facts(theirs)


BY_HAND = """// A file as people write it.
#trait = {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>],
          iterator_types = ["parallel"]}
!row = tensor<8xf32>
shard.grid @"my grid"(shape = 2 x 2)
func.func private @elsewhere(!row) -> !row
func.func @f(%a: !row {my.mark}) -> !row attributes {llvm.emit_c_interface} {
  %s = shard.sharding @"my grid"   // the rows { of it
       split_axes = [[1, 0]]
       : !shard.sharding
  %b = shard.shard %a to %s
       : !row
  %r = linalg.generic #trait ins(%b : !row)
                             outs(%b : !row) {
    ^bb0(%x: f32, %y: f32):
      linalg.yield %x : f32
  } -> !row
  %u = func.call @elsewhere(%r) : (!row) -> !row
  return %u : !row
}
"""


def test_a_file_written_by_hand(tmp_path):
    found = answer(tmp_path, "partition", BY_HAND)
    assert (
        "@f(%arg0: tensor<2xf32> {my.mark}) -> tensor<8xf32> attributes {llvm.emit_c_interface}"
        in found["text"]
    )
    assert found["functions"][0]["arguments"][0]["split_axes"] == [[1, 0]]
    assert found["warnings"] == [
        "model.mlir:18: call has no sharding rule as it is written, so its operands are gathered"
    ]
    for saved in (BY_HAND.replace("\n", "\r\n").encode("utf-16"), f"a banner\n{BY_HAND}"):
        assert command(tmp_path, "partition", saved).stdout == found["text"]


def test_run_says_how_far_the_values_differ(tmp_path):
    text = f"{TWO_GRIDS}\n// -----\n{MODULES['a call'][0]}"
    found = answer(tmp_path, "partition", text, "--run")
    assert [(run["function"], run["agrees"]) for run in found["run"]] == [
        ("f", True),
        ("f", True),
        ("inner", True),
    ]
    assert found["text"].count("// -----") == 1


def test_run_fails_where_devices_disagree(tmp_path):
    body = (
        note("%x", "%a", "[[0]]", "<8>")
        + """%i = shard.process_linear_index on @g : index
      %j = arith.index_cast %i : index to i32
      %k = arith.sitofp %j : i32 to f32
      %r = linalg.fill ins(%k : f32) outs(%x : <8>) -> <8>"""
    )
    result = command(
        tmp_path, "partition", on_grid((2,), function("%a: <8>", body, "<8>")), "--run"
    )
    assert result.exit_code == 1 and "error: f: " in result.stderr


@pytest.mark.parametrize(
    ("sharding", "line", "message"),
    [
        ("[[2]]", 3, "axis 2 is outside the grid @g (2x4)"),
        ("[[-1]]", 3, "axis -1 is outside"),
        ("[[0], [0]]", 3, "used twice"),
        ("[[0], [], [1]]", 4, "3 lists, but f32[8,6] has rank 2"),
        ("[[0]] sharded_dims_offsets = [0, 3, 7]", 4, "has size 8, but its boundaries end at 7"),
        ("[[0]] sharded_dims_offsets = [1, 3, 8]", 3, "start at 0"),
        ("[[0]] sharded_dims_offsets = [0, 9, 8]", 3, "never fall"),
        ("[[0, 1]] sharded_dims_offsets = [0, 1, 2, 3, 4, 5, 8]", 3, "needs 9 entries"),
        ("[[1]] halo_sizes = [0, 3]", 4, "a halo of 3, wider than a neighbour's piece of 2"),
        ("[[], [1]] halo_sizes = [2, 0]", 4, "wider than a neighbour's piece of 1"),
        ("[[1]] halo_sizes = [-1, 0]", 3, "0 or more"),
        ("[[0], [1]] halo_sizes = [1, 1]", 3, "4 in all"),
        ("[[0]] halo_sizes = [1, 1] sharded_dims_offsets = [0, 4, 8]", 3, "not both"),
        ("[0]", 3, "expected '['"),
    ],
)
def test_a_wrong_sharding_is_refused_at_its_line(tmp_path, sharding, line, message):
    error = refusal(tmp_path, "propagate", on_grid((2, 4), moved("<8x6>", sharding, "[[]]")))
    assert f"model.mlir:{line}: " in error and message in error


NOTED = note("%x", "%a", "[[0]]", "<8>")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (on_grid((0,), moved("<8>", "[[0]]", "[[]]")), "model.mlir:1: the grid @g needs"),
        (
            on_grid((2,), function("%a: <8>", NOTED + note("%r", "%a", "[[]]", "<8>"), "<8>")),
            "model.mlir:6: this value already has",
        ),
        (
            on_grid(
                (2,),
                function("%a: <8>", NOTED + "%r = shard.all_reduce %x on @g : <8> -> <8>", "<8>"),
            ),
            "model.mlir:5: shard.all_reduce belongs",
        ),
        (
            on_grid(
                (2,),
                function("%a: <8>, %s: !shard.sharding", "%r = shard.shard %a to %s : <8>", "<8>"),
            ),
            "model.mlir:3: the sharding must come from",
        ),
        (
            on_grid(
                (2,),
                function(
                    "%a: <8>, %b: <6>", NOTED + "%r = tosa.add %x, %b : (<8>, <6>) -> <8>", "<8>"
                ),
            ),
            "model.mlir:5: the shapes",
        ),
        (
            on_grid(
                (2,),
                function(
                    "%a: <8>",
                    NOTED + "%r = linalg.matmul ins(%x, %x : <8>, <8>) outs(%x : <8>) -> <8>",
                    "<8>",
                ),
            ),
            "model.mlir:5: the shapes",
        ),
        (
            on_grid(
                (2,), moved("<8>", "[[0]] sharded_dims_offsets = [0, %k, 8]", "[[]]", ", %k: i64")
            ),
            "model.mlir:6: dim 0 of f32[8] cannot be resharded",
        ),
        (
            on_grid(("?",), moved("<8>", "[[0]] sharded_dims_offsets = [0, 4, 8]", "[[]]")),
            "model.mlir:3: sharded_dims_offsets needs a grid of known size",
        ),
        (on_grid((2,), moved("<8>", "[[0]]", "[[]]"))[:-60], "truncated"),
    ],
)
def test_other_bad_modules(tmp_path, text, message):
    assert message in refusal(tmp_path, "partition", text, "-o", tmp_path / "out.mlir")
    assert not (tmp_path / "out.mlir").exists()


def test_other_commands_say_what_takes_it(tmp_path):
    assert "only propagate and partition" in refusal(
        tmp_path, "plan", TWO_GRIDS, "--hardware", "v5e:2x4"
    )


@pytest.mark.parametrize(
    ("name", "right", "wrong"),
    [
        ("pad", "11x7", "12x7"),
        ("concat", "12x4", "13x4"),
        ("slice", "9x4", "12x4"),
        ("reshape", "6x2x8", "6x3x8"),
        ("conv2d", "2x5x8x4", "2x6x8x4"),
    ],
)
def test_a_result_of_the_wrong_size(tmp_path, name, right, wrong):
    text = on_grid((2, 2), annotated_sample(f"tosa_{name}", (2, 2), 1)).replace(right, wrong)
    line = text[: text.index(f"tosa.{name} ")].count("\n") + 1
    expected = f"model.mlir:{line}: the shapes and attributes of tosa.{name} do not fit"
    assert expected in refusal(tmp_path, "partition", text)
