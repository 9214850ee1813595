"""Seeded random Python that reads from outside, jitted and plain, with random changes between."""

import os
import random

import ferrax as fx
import pytest
from ferrax._src.transforms.guards.policy import Watcher
from outside_values import script

SEEDS = range(*map(int, os.environ.get("FERRAX_TEST_SEEDS", "0..400").split("..")))

WORLD = """
class Box:
    scale = 1
    def __init__(self): self.a, self.b, self.d = 1, 2, {"a": 3, "b": 0}
    def get(self, key="a"): return self.d[key] * self.scale
    @property
    def inner(self): return self.d
class Sub(Box):
    def get(self, key="b"): return super().get(key) + self.a
p, q, d, e, boxes = Box(), Sub(), {"a": 1, "b": 2}, {"a": 0, "b": 5}, [Box(), Sub()]
k, n, w = "a", 1, np.array([1, 2])
def pick(x, y, first=True): return x if first else y
def same(x): return x
def item(of, key="a"): return of[key]
def total(*args, **named): return sum(args) + sum(named.values())
"""
NUMBERS = [
    "n", "w[0]", "Box.scale", "Sub.scale",
    *(f"{box}.{x}" for box in ("p", "q", "boxes[0]", "boxes[1]") for x in ("a", "b")),
    *(f"{d}[{key!r}]" for d in ("d", "e", "p.d", "q.d", "boxes[1].d") for key in "ab"),
]  # fmt: skip
SWAPS = ["k = 'ab'[k == 'a']", "p, q = q, p", "d, e = e, d", "boxes.reverse()", "p.d = e"]

# What can stand for a number, a dict, a box and a key. The first four of each are leaves.
RULES = {
    "N": [
        "n", "i", "int(w[0])", "2", "{D}[{K}]", "{D}[{K}]", "{D}.get({K}, {N})", "{B}.a", "{B}.b",
        "{B}.get()", "{B}.get({K})", "getattr({B}, {K})", "({N} + {N})", "({N} if {N} else {N})",
        "({N} or {N})", "item({D}, {K})", "item(key={K}, of={D})", "total({N}, *[{N}], z={N})",
        "total(**{D})", "sum(x.a for x in [{B}])", "[{D}[x] for x in 'ab'][1]", "(lambda: {N})()",
        "(lambda x, y={D}: x[{K}] + y[{K}])({D})", "functools.partial(item, {D})({K})",
        "({N} < {N} < {N})", "(i := {N})", "Sub().get()",
    ],
    "D": [
        "d", "e", "c", "c", "{B}.d", "{B}.inner", "same({D})", "pick({D}, {D}, {N})",
        "({D} if {N} else {D})", "({D} or {D})", "({D}, {D})[1]", "(c := {D})",
    ],
    "B": ["p", "q", "o", "o", "boxes[{N} % 2]", "boxes[1]", "same({B})", "pick({B}, {B})"],
    "K": ["'a'", "'b'", "k", "j", "same({K})", "('a' if {N} else 'b')", "f'{{k}}'"],
}  # fmt: skip
STATEMENTS = [
    "t += {N}", "t += {N}", "t += {N}", "c = {D}", "o = {B}", "j = {K}", "i = {N}",
    "c, o = {D}, {B}", "if {N}:{S}\nelse:{S}", "for j in 'ab':{S}", "for o in boxes:{S}",
    "try:{S}\n 1 / {N}{S}\nexcept ZeroDivisionError:{S}", "if {N} > 3: return v + t + {N}",
    "with contextlib.nullcontext():{S}", "def g():\n nonlocal t, c, i, j, o{S}\ng()",
]  # fmt: skip


class Writer:
    def __init__(self, rng, depth):
        self.rng, self.depth = rng, depth

    def __getitem__(self, kind):
        deeper = Writer(self.rng, self.depth - 1)
        if kind == "S":
            choices = STATEMENTS if self.depth > 1 else STATEMENTS[:8]
            lines = (self.rng.choice(choices).format_map(deeper) for _ in range(2))
            return "".join(f"\n{line}" for line in lines).replace("\n", "\n ")
        return self.rng.choice(RULES[kind][: 4 if self.depth <= 0 else None]).format_map(deeper)


def program(rng):
    while True:
        # Most are small, since a large one soon counts everything as read.
        body, last = Writer(rng, rng.choice([0, 1, 1, 2]))["S"], Writer(rng, rng.randrange(2))["N"]
        source = f"def f(v, c=d, o=p):\n t, i, j = 0, 0, 'a'{body}\n return v + t + {last}"
        try:
            compile(source, "f", "exec")
        except SyntaxError:  # `:=` may not stand everywhere.
            continue
        return source


@pytest.mark.parametrize("is_narrowed", [False, True])
def test_jit_gives_what_the_function_gives(is_narrowed, monkeypatch):
    always = property(lambda _: is_narrowed, lambda *_: None)
    monkeypatch.setattr(Watcher, "_is_doubted", always, raising=False)
    changed = 0
    for seed in SEEDS:
        rng = random.Random(seed)
        source = program(rng)
        names = script(WORLD + source)
        jitted, last = fx.jit(names["f"]), None
        for _ in range(25):
            expected = names["f"](0)
            assert jitted(0) == expected, f"seed {seed}\n{source}"
            changed, last = changed + (last not in (None, expected)), expected
            assignment = f"{rng.choice(NUMBERS)} = {rng.randrange(6)}"
            exec(assignment if rng.random() < 0.85 else rng.choice(SWAPS), names)
        assert "cannot be inspected" not in jitted.explain(), f"seed {seed}\n{source}"
    assert changed > len(SEEDS)
