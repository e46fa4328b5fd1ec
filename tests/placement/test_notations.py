"""Text forms of meshes and shardings."""

import jax
import numpy as np
import pytest

from shardwright import InputError
from shardwright.backends.jax_runtime import device_mesh, named_sharding
from shardwright.ir.types import TensorType
from shardwright.mesh.strategies import Catalogue
from shardwright.placement.mesh import Mesh
from shardwright.placement.notations import sdy as sdy_text
from shardwright.placement.notations.annotations import read_annotation
from shardwright.placement.sharding import Demand, Sharding
from shardwright.placement.specs import spec_entries

MESH = Mesh.parse("x=2,y=4")
TENSOR = TensorType((8, 2, 4), "f32")


def test_every_sharding_survives_its_text():
    for sharding in Catalogue(MESH).of_tensor(TENSOR, partial=True).shardings:
        for each in (sharding, Sharding.of(sharding.dims, sharding.partial, "maximum")):
            assert Sharding.parse(str(each), MESH) == each


def test_annotations_mean_what_jax_means():
    for sharding in Catalogue(MESH).of_tensor(TENSOR).shardings:
        named = named_sharding(sharding, MESH, device_mesh(MESH), 3)
        starts = [
            [s.start or 0 for s in named.devices_indices_map(TENSOR.shape)[d]]
            for d in jax.devices()
        ]
        ours = [
            MESH.positions(axes) * size
            for axes, size in zip(sharding.dims, sharding.local(TENSOR).shape)
        ]
        np.testing.assert_array_equal(np.transpose(ours), starts)
        sdy = sdy_text.write(sharding, MESH, "m").replace("@m", 'mesh<["x"=2, "y"=4]>')
        for text in (sdy, str(named._to_xla_hlo_sharding(3))):
            assert read_annotation(text, TENSOR, MESH) == Demand(sharding)


def test_an_annotation_on_another_mesh_keeps_its_devices():
    text = '#sdy.sharding<mesh<["a"=4, "b"=2]>, [{"a"}, {"b", ?}, {}]>'
    assert str(read_annotation(text, TENSOR, MESH)) == "P(('x', 'y:(1)2'), ('y:(2)2', '?'), None)"


@pytest.mark.parametrize(
    "text",
    [
        "P(('x','y'), None)",
        'jax.sharding.PartitionSpec(("x", "y"), None)',
        "(x,y),None",
        "((x,y),_)",
        '[{"x","y"}, {}]',
        '[["x","y"], null]',
    ],
)
def test_specs_as_people_type_them(text):
    assert spec_entries(text) == [["x", "y"], []]


@pytest.mark.parametrize("text", ["x y", "P(x,,y)", "P((x", "P(3)", "P(((x)))", "P(None, sum='x')"])
def test_wrong_specs(text):
    with pytest.raises(InputError):
        spec_entries(text)


@pytest.mark.parametrize("text", ["x=2,y=4", " x = 2, y = 4 ", "2x4", "{'x': 2, 'y': 4}"])
def test_meshes_as_people_type_them(text):
    assert Mesh.parse(text) == MESH


@pytest.mark.parametrize("text", ["", "x", "x=2,x=4", "x=0", "x=two", "2=4"])
def test_wrong_meshes(text):
    with pytest.raises(InputError):
        Mesh.parse(text)
