"""The methods of `PyTreeDef`, against JAX."""

import collections
import pickle

import ferrax as fx
import jax
import pytest

Point = collections.namedtuple("Point", "x y")
PLAIN = [1, None, (), {}, [1, (2, None)], {"b": [1, 2], "a": {"b": 3, "é": ()}}, [0] * 200]
TREES = [*PLAIN, Point(1, [2]), collections.OrderedDict(b=1, a=(2,))]


@pytest.mark.parametrize("tree", TREES[:-1], ids=lambda tree: str(tree)[:20])
def test_walk(tree):
    def walked(lib):
        leaves, treedef = lib.tree.flatten(tree)
        return treedef.walk(lambda children, data: (children, data), str, leaves)

    assert walked(fx) == walked(jax)


@pytest.mark.parametrize("tree", TREES, ids=lambda tree: str(tree)[:20])
def test_a_structure_is_rebuilt_from_its_parts(tree):
    leaves, treedef = fx.tree.flatten(tree)
    registry, parts = fx.tree_util.default_registry, (treedef.node_data(), treedef.children())
    assert treedef.from_node_data_and_children(registry, *parts) == treedef
    assert treedef.from_iterable_tree(treedef.walk(lambda xs, _: xs, None, leaves)) == tree


@pytest.mark.parametrize("tree", PLAIN, ids=lambda tree: str(tree)[:20])
@pytest.mark.parametrize(("writer", "reader"), [(fx, jax), (jax, fx)], ids=["to", "from"])
def test_protocol_buffers_pass_to_and_from_jax(tree, writer, reader):
    data, wanted = writer.tree.structure(tree).serialize_using_proto(), reader.tree.structure(tree)
    assert wanted.deserialize_using_proto(reader.tree_util.default_registry, data) == wanted


def test_a_damaged_protocol_buffer_is_a_value_error_or_another_tree():
    treedef = fx.tree.structure(PLAIN[5])
    data, refused = treedef.serialize_using_proto(), 0
    for at in range(len(data)):
        for damaged in (data[:at], *(data[:at] + bytes([x]) + data[at + 1 :] for x in (0, 3, 255))):
            try:
                read = treedef.deserialize_using_proto(fx.tree_util.default_registry, damaged)
                leaves = fx.tree.leaves(read.unflatten(range(read.num_leaves)))
                assert len(leaves) == read.num_leaves
            except ValueError:
                refused += 1
    assert refused > len(data)


def test_a_dict_cannot_have_a_key_twice():
    treedef, registry = fx.tree.structure({"a": 1, "b": 2}), fx.tree_util.default_registry
    with pytest.raises(ValueError, match="a key twice"):
        treedef.from_node_data_and_children(registry, (dict, ["a", "a"]), treedef.children())
    with pytest.raises(ValueError, match="do not hold"):
        treedef.deserialize_using_proto(registry, treedef.serialize_using_proto()[:-1] + b"a")


def test_the_registry_pickles_by_name():
    registry = fx.tree_util.default_registry
    assert pickle.loads(pickle.dumps(registry)) is registry


def test_children_must_be_iterable():
    class Broken:
        pass

    fx.tree_util.register_pytree_node(Broken, lambda _: (7, None), lambda *_: Broken())
    with pytest.raises(ValueError, match="flatten function of Broken"):
        fx.tree.leaves(Broken())
