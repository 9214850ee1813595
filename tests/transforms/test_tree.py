"""Pytrees, against JAX."""

import collections
import dataclasses
import functools
import gc
import pickle
import weakref

import ferrax as fx
import jax
import pytest

Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass
class Layer:
    weight: float
    bias: float
    name: str = dataclasses.field(default="a", metadata={"static": True})


class Box:
    def __init__(self, *items):
        self.items = items

    def tree_flatten(self):
        return self.items, "label"

    @classmethod
    def tree_unflatten(cls, _, items):
        return cls(*items)


@dataclasses.dataclass(frozen=True)
class Mode:
    name: str


for library in (fx, jax):
    library.tree_util.register_dataclass(Layer)
    library.tree_util.register_pytree_node_class(Box)
    library.tree_util.register_static(Mode)

TREES = [
    1,
    None,
    (1,),
    {"b": [1, None, (2, 3)], "a": {}},
    Point(1, [2, "text"]),
    collections.OrderedDict(b=1, a=2),
    collections.defaultdict(list, b=1, a=2),
    [Layer(1, (2, 3)), Box(4, [5]), Mode("m")],
]


@pytest.mark.parametrize("tree", TREES)
def test_leaves_structure_and_paths(tree):
    def describe(lib):
        leaves, treedef = lib.tree.flatten(tree)
        paths = [lib.tree_util.keystr(path) for path, _ in lib.tree.leaves_with_path(tree)]
        assert lib.tree.structure(treedef.unflatten(leaves)) == treedef
        assert pickle.loads(pickle.dumps(treedef)) == treedef
        twice = treedef.compose(treedef)
        return leaves, str(twice), paths, list(map(str, treedef.children())), treedef.node_data()

    assert describe(fx) == describe(jax)


USES = [
    lambda tree: tree.map(lambda a, b: (a, b), [1, {"k": 2}], [[3], {"k": None}]),
    lambda tree: tree.map(len, [[1, 2], [3]], is_leaf=lambda x: x in ([1, 2], [3])),
    lambda tree: tree.map_with_path(lambda path, x: len(path) + x, {"a": [1], "b": 2}),
    lambda tree: tree.reduce(lambda a, b: a - b, [1, (2, 3)], 10),
    lambda tree: tree.reduce_associative(lambda a, b: a + b, ["a", ("b", "c")]),
    lambda tree: tree.transpose(tree.structure([0, 0]), None, [{"a": 1, "b": 2}, {"a": 3, "b": 4}]),
    lambda tree: tree.broadcast((1, 2), ([0, 0], {"a": 0})),
    lambda tree: (tree.all([1, [0]]), tree.all(None)),
    lambda tree: tree.leaves_with_path([[1], [2]], lambda path, _: len(path) == 1, True)[1][1],
]


@pytest.mark.parametrize("use", USES)
def test_functions(use):
    assert use(fx.tree) == use(jax.tree)


@pytest.mark.parametrize("other", [(1, 2), [1], [1, {"j": 2}], [1, 2], None])
def test_mismatched_trees(other):
    with pytest.raises(ValueError, match="expected"):
        fx.tree.map(max, [1, {"k": 2}], other)


def test_partial_is_a_pytree():
    f = fx.tree_util.Partial(functools.partial(lambda text, a, b, c: a * b + c, "text"), 2.0, c=1.0)
    assert fx.tree.leaves(f) == [2, 1]
    assert fx.jit(lambda g, x: g(x))(f, 3.0) == 7
    assert fx.grad(lambda g: g(3.0))(f).args == (3,)


def test_bad_trees():
    loop = []
    loop += [loop, loop]
    with pytest.raises(RecursionError, match="contains itself"):
        fx.tree.leaves(loop)
    with pytest.raises(RecursionError, match="contains itself"):
        fx.tree.leaves_with_path(loop, lambda path, x: False, is_leaf_takes_path=True)
    with pytest.raises(ValueError, match="sortable"):
        fx.tree.leaves({1: 0, "a": 0})
    with pytest.raises(ValueError, match="2 leaves"):
        fx.tree.structure([1, 2]).unflatten([1])
    with pytest.raises(ValueError, match="Duplicate"):
        fx.tree_util.register_pytree_node_class(Box)


def test_a_cycle_through_a_treedef_is_collected():
    layer = Layer(1, 2)
    layer.name = layer
    layer.treedef = fx.tree.structure(layer)
    reference = weakref.ref(layer)
    del layer
    gc.collect()
    assert reference() is None


def test_paths_come_from_one_pass_over_the_tree():
    def describe(lib):
        asked = []
        tree = {1: Layer(1, 2), 2.5: [Point(3, None)], 3: Box({"a": 4})}
        pairs, treedef = lib.tree.flatten_with_path(tree, lambda x: asked.append(type(x)))
        assert treedef == lib.tree.structure(tree)
        return asked, [(list(map(repr, path)), leaf) for path, leaf in pairs]

    assert describe(fx) == describe(jax)


def test_equal_keys_of_other_types_keep_their_own_in_a_path():
    keys = [fx.tree.leaves_with_path({key: 0})[0][0][0].key for key in (1, 1.0, True, (1,), (1.0,))]
    assert repr(keys) == "[1, 1.0, True, (1,), (1.0,)]"


def test_children_without_keys_are_refused():
    class Keyless:
        pass

    fx.tree_util.register_pytree_with_keys(Keyless, lambda _: ([1], None), None)
    with pytest.raises(ValueError, match=r"Keyless must give each child as a pair"):
        fx.tree.leaves_with_path(Keyless())


def test_gradients_of_integers_compare_equal():
    def compare(lib):
        zero = lib.grad(lambda _, x: x, allow_int=True)(lib.numpy.arange(2), 1.0)
        return (zero == zero[:, None]).tolist(), (zero != zero).tolist()

    assert compare(fx) == compare(jax) == ([[True, True]] * 2, [False, False])
