"""`identify` beyond TensorFlow's own tests: reasons, warnings, the deep walk, StableHLO."""

import re

import jax.numpy as jnp
import pytest
from annotated import answer, command, mlir_opt, needs_mlir_opt, refusal
from harness import plan, shaped, specs
from jax import P, lax

T = "tensor<4x8xf32>"
ROWS, COLUMNS = "{devices=[2,1]0,1}", "{devices=[1,2]0,1}"
COPIES, FIRST = "{replicated}", "{maximal device=0}"


def op(result, name, *operands, attributes="", types=None):
    given = types or ", ".join([T] * len(operands))
    return f'{result} = "tf.{name}"({", ".join(operands)}) {{{attributes}}} : ({given}) -> {T}'


def noted(result, operand, sharding=ROWS):
    return op(result, "XlaSharding", operand, attributes=f'_XlaSharding = "{sharding}"')


def function(name, *lines, marks=""):
    return "\n".join(
        [f"func.func @{name}(%a: {T} {marks}) -> {T} {{", *lines, f"func.return %r : {T}", "}\n"]
    )


def cluster(*lines, others="", spmd="true", marks="", outside=None):
    """The function's first line is line 7."""
    attributes = (
        f"func = @step, num_cores_per_replica = 2 : i64, use_spmd_for_xla_partitioning = {spmd}"
    )
    call = f'%r = "tf_device.cluster_func"(%p) {{{attributes}}} : ({T}) -> {T}'
    return (
        function("main", outside or op("%p", "A", "%a"), call)
        + function("step", *lines, marks=marks)
        + others
    )


def found(tmp_path, text, rules="today"):
    (computation,) = answer(tmp_path, "identify", text, "--rules", rules)["computations"]
    return computation


def ends(computation):
    return computation["inputs"] + computation["outputs"]


FLAG = '%c = "tf.B"() : () -> tensor<i1>'
BRANCH = function("branch", noted("%r", "%a"))
PLAIN = function("plain", op("%r", "Identity", "%a"))
TEST = f"func.func @test(%a: {T}) -> tensor<i1> {{\n{FLAG}\nfunc.return %c : tensor<i1>\n}}\n"
YIELD = '"tf.Yield"({}) : (' + T + ") -> ()"
DEEPER = {
    "If": (
        cluster(
            FLAG,
            op(
                "%r",
                "If",
                "%c",
                "%a",
                attributes="then_branch = @branch, else_branch = @plain",
                types=f"tensor<i1>, {T}",
            ),
            others=BRANCH + PLAIN,
        ),
        [COPIES, COPIES],
    ),
    "Case": (
        cluster(
            FLAG,
            op(
                "%r",
                "Case",
                "%c",
                "%a",
                attributes="branches = [@plain, @branch]",
                types=f"tensor<i1>, {T}",
            ),
            others=BRANCH + PLAIN,
        ),
        [COPIES, COPIES],
    ),
    "While": (
        cluster(
            op("%r", "While", "%a", attributes="cond = @test, body = @branch"), others=BRANCH + TEST
        ),
        [COPIES, COPIES],
    ),
    "IfRegion": (
        cluster(
            FLAG,
            '%r = "tf.IfRegion"(%c) ({',
            noted("%s", "%a"),
            YIELD.format("%s"),
            "}, {",
            YIELD.format("%a"),
            f"}}) : (tensor<i1>) -> {T}",
        ),
        [ROWS, COPIES],
    ),
    "out of a call, forward": (
        cluster(
            op("%s", "PartitionedCall", "%a", attributes="f = @plain"),
            noted("%r", "%s"),
            others=PLAIN,
        ),
        [COPIES, ROWS],
    ),
    "out of a call, backward": (
        cluster(
            noted("%s", "%a"),
            op("%r", "PartitionedCall", "%s", attributes="f = @plain"),
            others=PLAIN,
        ),
        [ROWS, COPIES],
    ),
    "a cast, backward": (cluster(noted("%s", "%a"), op("%r", "Cast", "%s")), [ROWS, COPIES]),
    "the attribute that TensorFlow does not read": (
        cluster(op("%r", "XlaSharding", "%a", attributes=f'sharding = "{ROWS}"')),
        [COPIES, COPIES],
    ),
}


@pytest.mark.parametrize("name", DEEPER)
def test_the_deep_walk_only_warns_unless_it_is_asked_to_decide(tmp_path, name):
    text, by_tensorflow = DEEPER[name]
    today, full = found(tmp_path, text), found(tmp_path, text, "full")
    assert ends(today) == by_tensorflow
    assert len(today["warnings"]) == by_tensorflow.count(COPIES)
    assert all("is ignored" in warning and ROWS in warning for warning in today["warnings"])
    assert (ends(full), full["warnings"]) == ([ROWS, ROWS], [])


def test_a_walk_comes_back_only_to_the_call_that_it_entered_by(tmp_path):
    call = {"attributes": "f = @plain"}
    text = cluster(
        op("%r", "PartitionedCall", "%a", **call),
        op("%o", "B"),
        op("%s", "PartitionedCall", "%o", **call),
        noted("%t", "%s"),
        others=PLAIN,
    )
    assert ends(found(tmp_path, text, "full")) == [COPIES, COPIES]


def test_recursion_ends(tmp_path):
    text = cluster(op("%r", "PartitionedCall", "%a", attributes="f = @step"))
    assert ends(found(tmp_path, text, "full")) == [COPIES, COPIES]


def test_says_which_annotation_decided_and_by_what_path(tmp_path):
    text = cluster(
        op("%0", "Identity", "%a"),
        op("%1", "Relu", "%0"),
        noted("%2", "%1"),
        op("%r", "A", "%2"),
        marks="{tf.aliasing_output = 0}",
    )
    computation = found(tmp_path, text)
    assert computation["input_reasons"][0]["path"] == [
        "tf.Identity at model.mlir:7",
        "tf.Relu at model.mlir:8",
        "tf.XlaSharding at model.mlir:9",
    ]
    assert (
        computation["output_reasons"][0]["reason"]
        == "the alias of input 0, from tf.XlaSharding at model.mlir:9"
    )
    assert "through tf.Identity (7), tf.Relu (8)" in command(tmp_path, "identify", text).stdout


def test_of_two_users_the_later_wins_and_of_two_operands_the_last(tmp_path):
    computation = found(
        tmp_path,
        cluster(noted("%0", "%a"), noted("%1", "%a", COLUMNS), op("%r", "AddV2", "%1", "%0")),
    )
    assert ends(computation) == [COLUMNS, ROWS]
    assert [warning[:19] for warning in computation["warnings"]] == [
        "model.mlir:7: a tie",
        "model.mlir:8: a tie",
    ]


@pytest.mark.parametrize(
    ("sharding", "cause"),
    [("{maximal device=1}", "gets {maximal device=1}"), ("{devices=[2,1,1]0,1}", "has rank 2")],
)
def test_a_fall_back_is_warned_of_and_written(tmp_path, sharding, cause):
    text = cluster(noted("%r", "%a", sharding))
    computation = found(tmp_path, text)
    assert (ends(computation), computation["spmd"]) == ([FIRST, FIRST], False)
    assert cause in computation["warnings"][0] and "falls back" in computation["warnings"][0]
    command(tmp_path, "identify", text, "-o", tmp_path / "out.mlir")
    assert "use_spmd_for_xla_partitioning = false" in (tmp_path / "out.mlir").read_text()


@pytest.mark.parametrize(
    ("sharding", "warning"),
    [
        ("junk", "not a sharding"),
        ("{devices=[2]0,1}", "tiles 1 dims"),
        ("{devices=[2,1]0,0}", "device 0 twice"),
        ("{devices=[2,2]<=[4]}", "num_cores_per_replica is 2"),
    ],
)
def test_what_tensorflow_copies_unseen_is_copied_with_a_warning(tmp_path, sharding, warning):
    computation = found(tmp_path, cluster(noted("%r", "%a", sharding)))
    assert ends(computation) == [sharding] * 2 and warning in computation["warnings"][0]


def test_in_2021_spmd_did_not_look_inside(tmp_path):
    lines = noted("%s", "%a"), op("%r", "Cast", "%s")
    assert ends(found(tmp_path, cluster(*lines, spmd="false"), "2021")) == [ROWS, ROWS]
    under_spmd = found(tmp_path, cluster(*lines), "2021")
    assert ends(under_spmd) == [COPIES, COPIES] and len(under_spmd["warnings"]) == 2


def test_a_partitioned_op_overrides_what_is_inside(tmp_path):
    outside = op("%p", "TPUPartitionedInputV2", "%a", attributes=f'_XlaSharding = "{COLUMNS}"')
    computation = found(tmp_path, cluster(noted("%r", "%a"), outside=outside))
    assert ends(computation) == [COLUMNS, ROWS] and "is ignored" in computation["warnings"][0]


ALIASED = "{tf.aliasing_output = 0}"
OUTSIDE = op("%p", "TPUPartitionedInputV2", "%a", attributes=f'_XlaSharding = "{ROWS}"')


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            cluster(noted("%s", "%a"), noted("%r", "%s", "{devices=[2,1]<=[2]}"), marks=ALIASED),
            "model.mlir:3: input 0 is aliased",
        ),
        (
            cluster(noted("%r", "%a"), marks=ALIASED, outside=OUTSIDE),
            "refuses their equal shardings",
        ),
        (
            cluster(op("%r", "A", "%a", attributes='device = "/device:TPU_REPLICATED_CORE:2"')),
            "model.mlir:7: tf.A is on core 2",
        ),
        (
            cluster(op("%r", "A", "%a")).replace("func = @step", "func = @stop"),
            "model.mlir:3: .*stop",
        ),
        (cluster(op("%r", "A", "%z")), "model.mlir:7:"),
        (function("step", noted("%r", "%a")), "no tf_device.cluster_func"),
        (cluster("tf_executor.graph {}"), "model.mlir:7:.*generic"),
    ],
)
def test_bad_input(tmp_path, text, message):
    assert re.search(message, refusal(tmp_path, "identify", text))


def test_several_modules_in_a_file_keep_their_lines_and_comments(tmp_path):
    text = (
        "// the first\n"
        + cluster(noted("%r", "%a"))
        + "\n// -----\n"
        + cluster(noted("%r", "%a", COLUMNS))
    )
    computations = answer(tmp_path, "identify", text, "-o", tmp_path / "out.mlir")["computations"]
    assert [(c["location"], c["inputs"]) for c in computations] == [
        ("model.mlir:4", [ROWS]),
        ("model.mlir:15", [COLUMNS]),
    ]
    written = (tmp_path / "out.mlir").read_text()
    assert written.startswith("// the first\n") and written.count("\n") == text.count("\n")
    assert written.count(f'mhlo.sharding = "{COLUMNS}"') == 2


@needs_mlir_opt
@pytest.mark.parametrize("form", ["--mlir-print-op-generic", "--mlir-print-debuginfo"])
def test_any_printed_form_is_edited_alike(tmp_path, form):
    text, flag = cluster(noted("%r", "%a"), marks=ALIASED), "--allow-unregistered-dialect"
    outputs = []
    for given in (text, mlir_opt(text, flag, form)):
        command(tmp_path, "identify", given, "-o", tmp_path / "out.mlir")
        outputs.append(mlir_opt((tmp_path / "out.mlir").read_text(), flag))
    assert outputs[0] == outputs[1] and outputs[0].count("mhlo.sharding") == 2


STABLEHLO = f"""sdy.mesh @m = <["x"=2, "y"=4]>
func.func @main(%a: {T}, %b: {T} {{tf.aliasing_output = 1 : i32}}, %c: {T}) -> ({T}, {T}) {{
  %0 = call @inner(%a) : ({T}) -> {T}
  %1 = sdy.sharding_constraint %0 <@m, [{{"x"}}, {{"y"}}]> : {T}
  %2 = stablehlo.custom_call @Sharding(%b)
    {{mhlo.sharding = "{{devices=[1,8]<=[8]}}"}} : ({T}) -> {T}
  %3 = stablehlo.reverse %2, dims = [0] : {T}
  %4 = stablehlo.tanh %1 : {T}
  return %4, %3 : {T}, {T}
}}
func.func private @inner(%a: {T}) -> {T} {{
  %0 = stablehlo.sine %a : {T}
  return %0 : {T}
}}
"""


def test_stablehlo(tmp_path):
    both, columns = "{devices=[2,4]<=[8]}", "{devices=[1,8]<=[8]}"
    computation = found(tmp_path, STABLEHLO)
    assert ends(computation) == [both, columns, COPIES, both, columns]
    assert computation["input_reasons"][0]["path"] == [
        "stablehlo.sine at model.mlir:12",
        "a constraint at model.mlir:4",
    ]
    command(tmp_path, "identify", STABLEHLO, "-o", tmp_path / "out.mlir")
    again = found(tmp_path, (tmp_path / "out.mlir").read_text())
    assert ends(again) == ends(computation)
    assert [r["reason"] for r in again["input_reasons"]] == ["its own attribute"] * 2 + [
        "the default"
    ]


def gathered(w, x):
    return x @ lax.with_sharding_constraint(w.astype(jnp.bfloat16), P()).astype(x.dtype)


def test_a_plan_takes_its_boundary_from_the_annotations_inside():
    """Left to itself, the search splits the argument, to have less of it to read."""

    def step(x):
        return lax.with_sharding_constraint(jnp.tanh(x), P("x", None)).sum(0)

    assert specs(plan(step, shaped(8, 64)))["x"] == ("x", None)
    assert specs(plan(step, shaped(8, 64), pins={"x": P(None, "y")}))["x"] == (None, "y")
    assert specs(plan(gathered, shaped(1024, 1024), shaped(8, 1024)))["w"] == (None, None)


def test_and_gives_it_up_if_nothing_fits_there():
    with pytest.warns(UserWarning, match="nothing fits if"):
        found = plan(gathered, shaped(1024, 1024), shaped(8, 1024), memory="5MiB")
    assert specs(found)["w"] != (None, None)
