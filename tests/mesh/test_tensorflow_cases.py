"""TensorFlow's own test files, whose comments state its answers, and two outputs of its bridge."""

import re
from pathlib import Path

import pytest
from annotated import answer, command, refusal

from shardwright.frontends.foreign_module import read_foreign
from shardwright.mesh.tensorflow_reach import shown
from shardwright.syntax.tokens import unquoted

FOLDER = Path(__file__).parents[3] / "shared" / "data" / "tf"
pytestmark = pytest.mark.skipif(not FOLDER.is_dir(), reason="../shared/data/tf is absent")
STRING = r'"(?:[^"\\]|\\.)*"'


def cases(name):
    return (FOLDER / name).read_text().split("// -----") if FOLDER.is_dir() else []


TODAY, OF_2021 = (
    cases("tpu_sharding_identification.mlir"),
    cases("tpu_sharding_identification.2021.mlir"),
)


def strings(text):
    return [unquoted(literal) for literal in re.findall(STRING, text)]


def attributes(text):
    """Those of the module's one cluster, and the shardings on its function."""
    module = read_foreign(text, "written")
    (cluster,) = (op for op in module.walk() if op.name == "tf_device.cluster_func")
    own = cluster.signature.attributes
    function = module.functions[own["func"][1:]]
    marks = [
        [unquoted(each["mhlo.sharding"]) for each in side]
        for side in (function.on_arguments, function.on_results)
    ]
    return own, marks


def test_all_the_cases_are_there():
    assert (len(TODAY), len(OF_2021)) == (44, 14)


@pytest.mark.parametrize(
    ("rules", "case"),
    [
        pytest.param(r, c, id=f"{r}-{i}")
        for r, every in (("today", TODAY), ("2021", OF_2021))
        for i, c in enumerate(every)
    ],
)
def test_gives_the_answer_in_the_comments(tmp_path, rules, case):
    if error := re.search(r"expected-error @\+1 \{\{(?:'\S+' op )?(.*)\}\}", case):
        assert error[1] in refusal(tmp_path, "identify", case, "--rules", rules)
        return
    out = tmp_path / "out.mlir"
    (found,) = answer(tmp_path, "identify", case, "--rules", rules, "-o", out)["computations"]
    own, marks = attributes(out.read_text())
    checks = " ".join(re.findall(r"// CHECK[^:]*:(.*)", case))
    stated = re.findall(rf"(in|out)put_sharding_configuration[ =]*\[((?:{STRING}|, )*)", checks)
    assert stated
    for side, listed in stated:
        assert strings(own[f"{side}put_sharding_configuration"]) == strings(listed)
        assert marks[side == "out"] == strings(listed)
        assert found[f"{side}puts"] == [*map(shown, strings(listed))]
    if flag := re.search(r"use_spmd_for_xla_partitioning = (\w+)", checks):
        assert own["use_spmd_for_xla_partitioning"] == flag[1]


@pytest.mark.parametrize("name", ["tf_bridge.mlir", "tf_bridge2.mlir"])
@pytest.mark.parametrize("rules", ["today", "full"])
def test_restores_what_the_bridge_wrote(tmp_path, name, rules):
    original = (FOLDER / name).read_text()
    bare = re.sub(rf"\w+put_sharding_configuration = \[(?:{STRING}|, )*\], ", "", original)
    bare = re.sub(rf"(, )?mhlo.sharding = {STRING}(?(1)|(, )?)", "", bare)
    assert "sharding_configuration" not in bare and "mhlo.sharding" not in bare
    for text in (bare, original):
        result = command(tmp_path, "identify", text, "--rules", rules, "-o", tmp_path / "out.mlir")
        assert (result.exit_code, result.stderr) == (0, "")
        assert attributes((tmp_path / "out.mlir").read_text()) == attributes(original)
    assert (tmp_path / "out.mlir").read_text() == original
