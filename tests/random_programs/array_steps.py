"""The steps of a random program that are operations on arrays."""

import math

from program_writer import Unsuitable, listed

UNARY = {
    "b": ["~{x}"],
    "i": [
        "-{x}", "~{x}", "abs({x})", "jnp.sign({x})", "{x} // 3", "{x} % 5", "{x} >> 1", "{x} << 3",
        "{x} * 77 + 13", "jnp.clip({x}, 1, 5)",
    ],
    "f": ["-{x}", "{x} * {c}", "{x} + {c}", "{c} - {x}"],
}  # fmt: skip
KINKED = [
    "abs({x})", "jnp.maximum({x}, {c})", "jnp.sign({x})", "jnp.floor({x} * 0.5)",
    "jnp.round({x} * 0.5)", "jnp.ceil({x} / 4)", "fx.nn.relu({x})", "lax.stop_gradient({x})",
]  # fmt: skip
CURVES = [
    "jnp.tanh({x})", "jnp.sin({x})", "jnp.exp(-{x} * {x} * 0.1)", "jnp.log1p({x} * {x})",
    "jnp.sqrt({x} * {x} + 1)", "{x} / (1 + {x} * {x})", "fx.nn.sigmoid({x})",
]  # fmt: skip
ROW_CURVES = ["fx.nn.softmax({x}, {a})", "fx.nn.logsumexp({x}, {a})", "{x}.mean({a})"]
EXTREMES = ["jnp.maximum({}, {})", "jnp.minimum({}, {})"]
BINARY = {
    "b": ["{} & {}", "{} | {}", "{} ^ {}"],
    "i": ["{} + {}", "{} - {}", "{} * {}", "{} ^ {}", "{} // ({} % 5 + 1)", "{} % ({} % 7 + 1)"],
    "f": ["{} + {}", "{} + {}", "{} - {}", "{} * {}"],
}


def unary(w):
    v = w.pick()
    form = w.random.choice(UNARY[v.kind] + KINKED * (v.kind == "f" and v.exact))
    w.let(form.format(x=v, c=w.literal(v)), v, bound=3 * v.bound + 3 if v.kind == "f" else v.bound)


def curve(w):
    v = w.cast(w.pick_filled(0), "f64" if w.x64 and w.chance(0.5) else "f32")
    form = w.random.choice(CURVES + ROW_CURVES * bool(v.shape))
    w.let(form.format(x=v, a=v.shape and w.axis(v)), v, exact=False, bound=v.bound + 10)


def binary(w):
    v = w.pick()
    u = w.like(v.shape, v.dtype, broadcast=True)
    form = w.random.choice(BINARY[v.kind] + EXTREMES * (v.exact and u.exact))
    bound = v.bound * u.bound if "*" in form else v.bound + u.bound
    w.let(form.format(*w.random.sample([v, u], 2)), v, u, bound=bound)


def convert(w):
    w.cast(w.pick(), w.random.choice(w.dtypes))


def select(w):
    v, dtype = w.pick(), w.random.choice(w.dtypes)
    left, right = (w.like(v.shape, dtype, exact=True, broadcast=True) for _ in range(2))
    u = w.like(v.shape, v.dtype, broadcast=True)
    test = f"{left} {w.random.choice(['<', '<=', '==', '!=', '>'])} {right}"
    w.let(f"jnp.where({test}, {v}, {u})", v, u, bound=max(v.bound, u.bound))


def move(w):
    v, r = w.pick(lambda v: v.shape), w.random
    axis, rank = w.axis(v), len(v.shape)
    forms = [
        *[f"{v}[{w.spans(v, w.box(v))}]"] * 3,
        *[f"{v}.transpose({r.sample(range(rank), rank)})"] * 2,
        f"jnp.flip({v}, {axis})",
        f"{v}.ravel()",
        f"{v}.reshape({r.sample(v.shape, rank)})",
        f"jnp.roll({v}, {r.randint(-3, 9)}, {axis})",
        f"jnp.repeat({v}, {r.randint(2, 3)}, {axis})",
        f"jnp.tile({v}, {[r.choice([1, 1, 2]) for _ in v.shape]})",
        f"jnp.broadcast_to({v}, {(r.choice(w.sizes), *v.shape)})",
    ]
    if rank > 1 and v.size:
        forms += [f"jnp.{name}({v}, {r.randint(-1, 1)})" for name in ("diagonal", "tril")]
    w.let(r.choice(forms), v)


def pad(w):
    v, r = w.pick_filled(), w.random
    if w.chance(0.5):
        mode = r.choice(["constant", "edge", "reflect", "wrap", "symmetric"])
        widths = [(r.randint(0, 2), r.randint(0, 2)) for _ in v.shape]
        return w.let(f"jnp.pad({v}, {widths}, {mode!r})", v)
    widths = [
        (r.randint(-(n > 2), 2), r.randint(-(n > 2), 2), r.choice([0, 0, 1])) for n in v.shape
    ]
    fill = f"jnp.asarray({w.literal(v)}, {v.dtype})"
    w.let(f"lax.pad({v}, {fill}, {widths})", v, bound=max(v.bound, 3))


def join(w):
    v, r = w.pick_filled(), w.random
    axis, name = w.axis(v), r.choice(["stack", "concatenate", "concatenate"])
    thin = (*v.shape[:axis], r.choice([1, 2]), *v.shape[axis + 1 :])
    shapes = [v.shape] if name == "stack" else [v.shape, thin]
    parts = [v, *(w.like(r.choice(shapes), v.dtype) for _ in range(r.choice([1, 1, 2, 4])))]
    r.shuffle(parts)
    w.let(f"jnp.{name}({listed(parts)}, {axis})", *parts, bound=max(part.bound for part in parts))


def stencil(w):
    v = w.pick(lambda v: v.shape and v.size and v.kind != "b")
    sizes = [max(n - w.random.randrange(3), 1) for n in v.shape]
    target, first, second = (w.spans(v, sizes) for _ in range(3))
    forms = [
        f"jnp.roll({v}, 1, {w.axis(v)}) + jnp.roll({v}, -1, {w.axis(v)}) - {v}",
        f"{v}.at[{target}].{w.random.choice(['set', 'add'])}({v}[{first}] - {v}[{second}])",
    ]
    w.let(w.random.choice(forms), v, bound=3 * v.bound)


def reduce(w):
    v, r = w.pick_filled(), w.random
    axes = tuple(sorted(r.sample(range(len(v.shape)), r.randint(1, len(v.shape)))))
    keepdims = f"keepdims={w.chance(0.4)}"
    names = {"b": ["any", "all"], "i": ["sum", "prod"], "f": ["sum"] * 3}[v.kind]
    name = r.choice(names + ["max", "min", "argmax", "argmin"] * v.exact)
    if name.startswith("arg"):
        return w.let_index(f"{v}.{name}({axes[0]}, {keepdims})")
    if name not in ("sum", "prod"):
        return w.let(f"{v}.{name}({axes}, {keepdims})", v)
    terms = math.prod(v.shape[axis] for axis in axes)
    w.let(f"{v}.{name}({axes}, {v.dtype}, {keepdims})", v, bound=terms * v.bound)


def along_a_line(w):
    v, r = w.pick(lambda v: v.shape and v.size and v.exact and v.kind != "b"), w.random
    axis, reverse, k = w.axis(v), f"reverse={w.chance(0.4)}", r.randint(1, min(v.shape[-1], 20))
    # top_k tells -0.0 from 0.0.
    top = f"lax.top_k(jnp.where({v} == 0, 0, {v}), {k})"
    side = r.choice(["left", "right"])
    roll = r.random()
    if roll < 0.3:
        w.let(f"lax.cumsum({v}, {axis}, {reverse})", v, bound=v.bound * v.shape[axis])
    elif roll < 0.45 and v.shape[axis] < 20:
        scan = f"lax.associative_scan(jnp.add, {v}, {reverse}, axis={axis})"
        w.let(scan, v, bound=v.bound * v.shape[axis])
    elif roll < 0.55 and not w.has_gradient:
        w.let(f"lax.{r.choice(['cummax', 'cummin'])}({v}, {axis}, {reverse})", v)
    elif roll < 0.75:
        w.let(r.choice([f"jnp.sort({v}, {axis})", f"{top}[0]"]), v)
    else:
        search = f"jnp.searchsorted(jnp.sort({v}.ravel()[:50]), {v}, {side!r})"
        w.let_index(r.choice([f"jnp.argsort({v}, {axis})", f"{top}[1]", search]))


def _is_strict(w):
    """Under `vmap`, JAX drops the gradient of a scalar read that is out of range."""
    return w.has_gradient and w.is_mapped


def _place(w, v):
    """An index of arrays into `v`, and the shape of what it selects."""
    axis, length = w.axis(v), w.random.choice(w.sizes) or 1
    shape = w.random.choice([(), (), (length,), (v.shape[axis],), (2, length)])
    sizes = v.shape[axis : axis + w.random.choice([1, 1, 2])]
    indices = [w.index(shape, size, not shape and _is_strict(w)) for size in sizes]
    selected = (*v.shape[:axis], *shape, *v.shape[axis + len(sizes) :])
    return ":, " * axis + ", ".join(map(str, indices)), selected


def _corner(w, v, sizes):
    pairs = zip(v.shape, sizes, strict=True)
    return listed(
        w.index((), n - k + 1, True) if _is_strict(w) else w.index((), n) for n, k in pairs
    )


def gather(w):
    v, roll = w.pick_filled(), w.random.random()
    if roll < 0.25:
        sizes = w.box(v)
        w.let(f"lax.dynamic_slice({v}, {_corner(w, v, sizes)}, {sizes})", v)
    elif roll < 0.45:
        axis = w.axis(v)
        shape = (*v.shape[:axis], w.random.choice([1, 2, v.shape[axis]]), *v.shape[axis + 1 :])
        w.let(f"jnp.take_along_axis({v}, {w.index(shape, v.shape[axis], True)}, {axis})", v)
    else:
        w.let(f"{v}[{_place(w, v)[0]}]", v)


def scatter(w, v=None):
    v = v or w.pick_filled()
    sizes = w.box(v)
    if w.chance(0.25):
        u = w.like(sizes, v.dtype, v.exact)
        update = f"lax.dynamic_update_slice({v}, {u}, {_corner(w, v, sizes)})"
        return w.let(update, v, bound=max(v.bound, u.bound))
    index, shape = (w.spans(v, sizes), sizes) if w.chance(0.3) else _place(w, v)
    name = w.random.choice(["set"] * 2 + ["add"] * 2 * (v.kind != "b") + ["max", "min"] * v.exact)
    u = w.like(shape, v.dtype, v.exact, broadcast=True)
    repeats = math.prod(shape) if name == "add" else 1
    return w.let(f"{v}.at[{index}].{name}({u})", v, bound=v.bound + repeats * u.bound)


def product(w):
    v, r = w.pick(lambda v: v.shape and v.kind != "b"), w.random
    left = "abcde"[: len(v.shape)]
    sizes = dict(zip(left, v.shape, strict=True), y=r.choice(w.sizes), z=r.choice([1, 2, 4, 6, 17]))
    shared = r.sample(left, r.randint(1, min(len(left), 3)))
    summed = shared[: r.choice([1, 1, len(shared)])]
    right = shared + r.sample("yz", r.choice([0, 1, 1, 1, 2]))
    r.shuffle(right)
    result = [label for label in dict.fromkeys([*left, *right]) if label not in summed]
    if w.chance(0.4):
        r.shuffle(result)
    u = w.like([sizes[label] for label in right], v.dtype)
    bound = math.prod(sizes[label] for label in summed) * v.bound * u.bound
    w.let(f"jnp.einsum('{left},{''.join(right)}->{''.join(result)}', {v}, {u})", v, u, bound=bound)


def pool(w):
    v, r = w.pick(lambda v: v.shape and v.size and v.dtype in ("f32", "f64")), w.random
    window = tuple(r.randint(1, min(n, 3)) for n in v.shape)
    strides = tuple(r.randint(1, 2) for _ in window)
    padding = [(r.randrange(n), r.randrange(n)) for n in window]
    # Which of several equal maxima gets the gradient is not defined.
    is_max = v.exact and not w.has_gradient and w.chance(0.5)
    how = "-np.inf, lax.max" if is_max else "0.0, lax.add"
    source = f"lax.reduce_window({v}, {how}, {window}, {strides}, {padding})"
    w.let(source, v, bound=v.bound * math.prod(window))


def convolve(w):
    v, r = w.pick(lambda v: 0 < len(v.shape) <= 4 and v.size and v.kind == "f"), w.random
    v = w.let(f"{v}.reshape({(1,) * (3 - len(v.shape)) + v.shape})", v)
    groups = r.choice([n for n in (1, 1, 2, 3) if v.shape[1] % n == 0])
    taps = [r.randint(1, min(n, 3)) for n in v.shape[2:]]
    u = w.like((groups * r.choice([1, 2, 5]), v.shape[1] // groups, *taps), v.dtype)
    if u.size * v.size * w.trips > 1e7:
        raise Unsuitable
    strides, dilation = ([r.choice([1, 1, 2]) for _ in taps] for _ in range(2))
    padding = [(r.randint(0, 2), r.randint(0, 3)) for _ in taps]
    options = f"{strides}, {padding}, {dilation}, feature_group_count={groups}"
    bound = math.prod(u.shape[1:]) * v.bound * u.bound
    w.let(f"lax.conv_general_dilated({v}, {u}, {options})", v, u, bound=bound)


ARRAY_STEPS = {
    unary: 3, curve: 1, binary: 5, convert: 2, select: 2, move: 5, pad: 1, join: 2, stencil: 2,
    reduce: 4, along_a_line: 2, gather: 3, scatter: 3, product: 2, pool: 1, convolve: 1,
}  # fmt: skip
