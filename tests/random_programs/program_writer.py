"""Writing a random program, as Python source that runs on ferrax and on JAX.

Floats are mostly small whole numbers, so that results must match exactly in any order of work. Each
variable carries a bound on its magnitude, and is brought back into range before it could round.
"""

import itertools
import math
import random
import re
from typing import NamedTuple

import ferrax
import ml_dtypes
import numpy as np

DTYPES = {
    "b": np.bool_, "i8": np.int8, "u8": np.uint8, "i16": np.int16, "u16": np.uint16,
    "i32": np.int32, "u32": np.uint32, "i64": np.int64, "u64": np.uint64, "f16": np.float16,
    "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64,
}  # fmt: skip
WHOLE = {"f16": 2048, "bf16": 256, "f32": 2**24, "f64": 2**53}
"""Whole numbers are exact up to here."""
SMALL = 8
"""The bound on inputs and on what a loop carries."""
SIZES = [
    [1, 2, 3, 4, 5], [2, 3, 4, 7, 8, 9], [1, 3, 8, 15, 16, 17, 33], [2, 5, 31, 63, 64, 65],
    [3, 4, 100, 127, 129, 257], [1, 2, 6, 255, 513, 1025], [1, 2, 3, 4097], [0, 1, 2, 3, 9],
]  # fmt: skip
MOST_ELEMENTS = 20_000


class Unsuitable(Exception):
    """The step that was drawn does not suit the variables at hand."""


class Var(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: str
    exact: bool = True
    bound: float = SMALL

    def __str__(self):
        return self.name

    @property
    def kind(self):
        return "f" if self.dtype in WHOLE else "b" if self.dtype == "b" else "i"

    @property
    def size(self):
        return math.prod(self.shape)

    def sample(self, *seed):
        x = np.random.default_rng(seed).integers(0, 9, self.shape)
        x = x > 3 if self.dtype == "b" else x if self.dtype[0] == "u" else x - 4
        return np.asarray(x).astype(DTYPES[self.dtype])


def listed(items):
    """The source of a tuple."""
    return "(" + "".join(f"{item}, " for item in items).rstrip() + ")"


def namespace(library):
    return DTYPES | {"np": np, "fx": library, "jnp": library.numpy, "lax": library.lax}


def indented(lines):
    return [f"    {row}" for line in lines for row in line.split("\n")]


class Writer:
    """The program so far, and ways to get a variable of the type that a step needs."""

    def __init__(self, seed, steps):
        r = self.random = random.Random(seed)
        self.x64, self.has_gradient = self.chance(0.2), self.chance(0.3)
        self.sizes = r.sample(r.choice(SIZES[:3] * 2 + SIZES), 3)
        pool = [name for name in DTYPES if self.x64 or "64" not in name]
        pool = [name for name in pool if not (self.has_gradient and "f16" in name)]
        mixes = [["f32"], ["f32", "i32"], *(r.sample(pool, count) for count in (1, 2, 4))]
        self.dtypes = r.choice(mixes) + ["f32"] * 3 * self.has_gradient
        # Each program favours a few kinds of step, so that they meet each other often.
        self.steps = [
            step for step, weight in steps.items() for _ in range(weight * r.randrange(4))
        ]
        self.numbers = itertools.count()
        self.arguments, self.captures, self.scope, self.lines, self.refs = [], [], [], [], []
        self.depth, self.trips, self.is_mapped = 0, 1, False
        for _ in range(r.randint(1, 3)):
            shape = [r.choice(self.sizes) for _ in range(r.choice([0, 1, 1, 2, 2, 2, 3, 4]))]
            while math.prod(shape) > MOST_ELEMENTS:
                shape.pop()
            self.new_input(shape, r.choice(self.dtypes), self.arguments)

    def chance(self, probability):
        return self.random.random() < probability

    def name(self, prefix="v"):
        return f"{prefix}{next(self.numbers)}"

    def step(self, choices=None):
        """Writes one step. Those that turn out not to suit leave nothing behind."""
        for _ in range(8):
            state = {k: list(v) if isinstance(v, list) else v for k, v in vars(self).items()}
            try:
                return self.random.choice(choices or self.steps)(self)
            except Unsuitable:
                vars(self).update(state)

    def unused(self):
        """The variables made in this function that nothing reads yet, and so test nothing."""
        mentions = re.findall(r"\bv\d+", " ".join(self.lines))
        made = re.findall(r"\bv\d+", " ".join(line.split(" = ")[0] for line in self.lines))
        return [v for v in self.scope if v.name in made and mentions.count(v.name) == 1]

    def declare(self, v):
        if v.size > MOST_ELEMENTS or len(v.shape) > 5 or v.bound > WHOLE.get(v.dtype, math.inf):
            raise Unsuitable
        self.scope.append(v)
        return v

    def new_input(self, shape, dtype, among):
        among.append(self.declare(Var(self.name("x"), tuple(shape), dtype)))
        return among[-1]

    def shape_of(self, expression):
        names = set(re.findall(r"\w+", expression))
        used = (v for v in self.scope if v.name in names)
        specs = {v.name: ferrax.Spec(v.shape, DTYPES[v.dtype]) for v in used}
        with ferrax.enable_x64(self.x64):
            return ferrax.eval_shape(
                lambda xs: eval(expression, namespace(ferrax) | xs), specs
            ).shape

    def let(self, expression, model, *others, **changes):
        """A new variable, with the dtype and bound of `model` but for `changes`. It is exact if
        `model` and the `others` are."""
        exact = all(v.exact for v in (model, *others))
        v = model._replace(name=self.name(), shape=self.shape_of(expression), exact=exact)
        v = self.declare(v._replace(**changes))
        self.lines.append(f"{v} = {expression}")
        is_large = v.kind == "f" and v.bound > (SMALL if "16" in v.dtype else 5 * SMALL)
        if is_large:
            small = self.shrink(v)
            self.scope.remove(v)
            return small
        return v

    def let_index(self, expression):
        return self.let(f"({expression}).astype(i32)", Var("", (), "i32"))

    def shrink(self, v):
        if v.kind != "f" or v.bound <= SMALL:
            return v
        if not v.exact:
            return self.let(f"jnp.tanh({v} / {v.bound**0.5:.3g})", v, bound=1)
        return self.let(f"{v} % 11 - 5" if self.chance(0.8) else f"{v}.clip(-6, 6)", v, bound=6)

    def pick(self, test=lambda v: True):
        if not (found := [v for v in self.scope if test(v)]):
            raise Unsuitable
        return self.random.choice(found[-3:] if self.chance(0.6) else found)

    def pick_filled(self, rank=1, exact=False):
        return self.pick(lambda v: len(v.shape) >= rank and v.size and (v.exact or not exact))

    def axis(self, v):
        return self.random.randrange(len(v.shape))

    def literal(self, v):
        choices = {"b": [True, False], "i": [0, 1, 2, 3, 7], "f": [0.0, 1.0, -1.0, 2.0, -3.0]}
        return f"({self.random.choice(choices[v.kind])})"

    def cast(self, v, dtype):
        if v.dtype == dtype:
            return v
        if not v.exact and dtype not in ("f32", "f64"):
            raise Unsuitable
        if dtype == "b":
            return self.let(f"{v} > 0" if self.chance(0.7) else f"{v}.astype(b)", v, dtype=dtype)
        if v.kind == "f" and dtype in WHOLE:
            return self.let(f"{v}.astype({dtype})", v, dtype=dtype)
        is_rescaled = (v.kind, dtype in WHOLE) in (("i", True), ("f", False))
        source = f"({v} % 9)" if is_rescaled else v
        return self.let(f"{source}.astype({dtype})", v, dtype=dtype, bound=SMALL)

    def span(self, whole, count):
        """A slice of `count` elements out of `whole`."""
        r = self.random
        if count in (0, whole):
            return "0:0" if count < whole else ":" if self.chance(0.8) else "::-1"
        step = r.choice([step for step in (1, 1, 1, 2, 3) if (count - 1) * step < whole])
        start = r.randint(0, whole - 1 - (count - 1) * step)
        last = start + (count - 1) * step
        if self.chance(0.75):
            return f"{start}:{last + 1}:{step}"
        return f"{last}:{start - 1 if start else ''}:-{step}"

    def box(self, v):
        """The sizes of some part of `v`."""
        return [self.random.choice([n, n, max(n - 1, 0), (n + 1) // 2]) for n in v.shape]

    def spans(self, v, sizes):
        return ", ".join(map(self.span, v.shape, sizes))

    def fit(self, v, shape):
        """`v`, which is not empty, cut and padded to `shape`."""
        r = self.random
        if v.shape != shape and v.size == math.prod(shape):
            return self.let(f"{v}.reshape({shape})", v)
        while len(v.shape) > len(shape):
            axis = self.axis(v)
            picked = f"{v}[{':, ' * axis}{r.randrange(v.shape[axis])}]"
            v = self.let(f"{v}.max({axis})" if v.exact and self.chance(0.5) else picked, v)
        while len(v.shape) < len(shape):
            v = self.let(f"jnp.expand_dims({v}, {r.randint(0, len(v.shape))})", v)
        if (cut := tuple(map(min, v.shape, shape))) != v.shape:
            v = self.let(f"{v}[{self.spans(v, cut)}]", v)
        gaps = [(want - have) * (have > 1) for have, want in zip(v.shape, shape, strict=True)]
        if any(gaps):
            widths = [(low := r.randint(0, gap), gap - low) for gap in gaps]
            v = self.let(f"jnp.pad({v}, {widths}, {r.choice(['constant', 'edge'])!r})", v)
        return v if v.shape == shape else self.let(f"jnp.broadcast_to({v}, {shape})", v)

    def like(self, shape, dtype, exact=False, broadcast=False):
        """A variable of this type, or with `broadcast` one that broadcasts to it."""
        shape, exact = tuple(shape), exact or dtype not in ("f32", "f64")
        if broadcast and self.chance(0.35):
            trailing = shape[self.random.randint(0, len(shape)) :]
            shape = tuple(self.random.choice([n, 1]) for n in trailing)
        same = [v for v in self.scope if v.shape == shape and (v.exact or not exact)]
        if same and self.chance(0.65):
            return self.cast(self.random.choice(same[-4:]), dtype)
        if 0 in shape or self.chance(0.3):
            return self.new_input(
                shape, dtype, self.captures if self.chance(0.3) else self.arguments
            )
        return self.cast(self.fit(self.pick_filled(0, exact), shape), dtype)

    def index(self, shape, size, inside=False):
        """Positions along an axis of `size`. Unless `inside`, some may be negative or too large."""
        count = math.prod(shape)
        stride = self.random.choice([0, 1, -1, 2, 7919])
        source = f"jnp.arange({count}, dtype=i32).reshape({tuple(shape)}) * {stride}"
        if not shape or self.chance(0.7):
            source += f" + {self.like(shape, 'i32')} * {self.random.choice([1, 3, 101])}"
        if inside or self.chance(0.6):
            return self.let_index(f"({source}) % {size}")
        return self.let_index(f"({source}) % {2 * size + 4} - {size + 1}")
