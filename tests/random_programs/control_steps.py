"""The steps of a random program that hold functions of their own: loops, branches and maps."""

from array_steps import scatter
from program_writer import SMALL, Unsuitable, Var, indented, listed

MOST_DEPTH = 3
MOST_TRIPS = 400

ITERATIONS = [
    ("abs(x**3 - a) > 1e-5 * a", "x - (x**3 - a) / (3 * x * x)"),
    ("abs(x * x - a) > 1e-5 * a", "0.5 * x + 0.5 * a / x"),
    ("abs(x * x * 0.1 + x - a) > 1e-5 * a", "x - (x * x * 0.1 + x - a) / (0.2 * x + 1)"),
    ("abs(x * 0.3 + a * 0.7 - x * 2) > 1e-5 * a", "(x * 0.3 + a * 0.7) / 2"),
]
"""Tests and steps that converge from `x = a > 0`, so that one step more or less does not show."""


def _parameter(w, v, axis=None):
    shape = v.shape if axis is None else v.shape[:axis] + v.shape[axis + 1 :]
    return v._replace(name=w.name("p"), shape=shape)


def _function(w, head, parameters, finish, trips=1, is_mapped=False, has_refs=True):
    """Writes a `def` of random steps, and returns its name. `finish` gives what it returns."""
    if w.depth >= MOST_DEPTH or w.trips * trips > MOST_TRIPS:
        raise Unsuitable
    outer = w.scope, w.lines, w.refs, w.depth, w.trips, w.is_mapped
    w.scope, w.lines, w.refs = w.scope + parameters, [], list(w.refs) if has_refs else []
    w.depth, w.trips, w.is_mapped = w.depth + 1, w.trips * trips, w.is_mapped or is_mapped
    for _ in range(w.random.choice([0, 1, 2, 3])):
        w.step()
    result, name = finish(), w.name("g")
    body = indented([*w.lines, f"return {result}"])
    w.scope, w.lines, w.refs, w.depth, w.trips, w.is_mapped = outer
    w.lines.append("\n".join([f"def {name}{head}", *body]))
    return name


def _results(w, call, models):
    made = [w.declare(v._replace(name=w.name())) for v in models]
    w.lines.append(f"{listed(made)} = {call}")


def _stacked(v, count, axis=0):
    return v._replace(shape=(*v.shape, count) if axis else (count, *v.shape))


def _state(w):
    """What a loop or a branch starts from. The same variable may appear twice."""
    picked = [w.shrink(w.pick()) for _ in range(w.random.choice([1, 2, 2, 3]))]
    return [v._replace(bound=SMALL) for v in picked]


def _next_state(w, parameters):
    loose, state = [v for v in w.unused() if v.size], []
    for p in parameters:
        twin = w.random.choice([q for q in parameters if q[1:] == p[1:]])
        roll = w.random.random()
        if roll < 0.25 or not p.size:
            v = twin
        elif roll < 0.5 and p.shape:
            v = scatter(w, twin)
        elif roll < 0.6 and p.shape:
            v = w.let(f"{twin}.T" if p.shape == p.shape[::-1] else f"{twin}[::-1]", p)
        else:
            v = w.like(p.shape, p.dtype, p.exact)
        if loose and p.size and (loose[-1].exact or not p.exact):
            u = w.cast(w.fit(loose.pop(), p.shape), p.dtype)
            v = w.let(f"{v} {'^' if p.kind == 'b' else '+'} {u}", v, u, bound=v.bound + u.bound)
        state.append(w.shrink(v))
    return state


def scan(w):
    state, count = _state(w), w.random.choice([1, 2, 3, 5, 9])
    rows = [v for v in w.scope if v.shape and 0 < v.shape[0] <= 70]
    sliced = [w.random.choice(rows)] if rows and w.chance(0.7) else []
    count = sliced[0].shape[0] if sliced else count
    if w.chance(0.5):
        sliced.append(w.let_index(f"jnp.arange({count})"))
    carries, slices = [_parameter(w, v) for v in state], [_parameter(w, v, 0) for v in sliced]
    emitted = []

    def finish():
        updated = _next_state(w, carries)
        emitted.extend(w.pick() for _ in range(w.random.randrange(3)))
        return f"{listed(updated)}, {listed(emitted)}"

    head = f"(c, s):\n    {listed(carries)}, {listed(slices)} = c, s"
    body = _function(w, head, carries + slices, finish, count)
    call = f"lax.scan({body}, {listed(state)}, {listed(sliced)}, {count}, {w.chance(0.3)})"
    _results(w, f"sum({call}, ())", state + [_stacked(v, count) for v in emitted])


def counted_loop(w):
    state, count = _state(w), w.random.choice([1, 2, 3, 5, 9])
    carries, counter = [_parameter(w, v) for v in state], Var(w.name("p"), (), "i32")
    is_fixed = w.has_gradient or w.chance(0.3)
    end = count if is_fixed else w.index((), count + 1, True)

    def finish():
        return listed(_next_state(w, carries))

    head = f"(i, c):\n    {counter}, {listed(carries)} = jnp.asarray(i, i32), c"
    body = _function(w, head, [counter, *carries], finish, count, has_refs=is_fixed)
    _results(w, f"lax.fori_loop(np.int32(0), {end}, {body}, {listed(state)})", state)


def loop_on_floats(w):
    """Goes on while a product and a sum of whole floats stay under a limit."""
    if w.has_gradient:
        raise Unsuitable
    start, rate = (w.shrink(w.like((), "f32", exact=True)) for _ in range(2))
    state = _state(w)
    carries, level = [_parameter(w, v) for v in state], Var(w.name("p"), (), "f32")

    def finish():
        return listed([f"{level} + 2", *_next_state(w, carries)])

    head = f"(c):\n    {listed([level, *carries])} = c"
    body = _function(w, head, [level, *carries], finish, 9, has_refs=False)
    test = f"lambda c: c[0] * (abs({rate}) + 1) + {start} < 1.5"
    _results(w, f"lax.while_loop({test}, {body}, {listed([start, *state])})[1:]", state)


def mapped_iteration(w):
    """Solves an equation for each element, in as many steps as that element needs."""
    if w.has_gradient:
        raise Unsuitable
    v = w.cast(w.pick_filled(0), "f32")
    test, step = w.random.choice(ITERATIONS)
    # Many distinct values make it likely that some test lands within a rounding of its limit.
    count = w.random.choice([1, 7, max(1, 4000 // v.size // w.trips)])
    values = f"(abs({v})[..., None] + jnp.linspace(0.1, 3, {count}, dtype=f32)).ravel()"
    solve = f"fx.vmap(lambda a: lax.while_loop(lambda x: {test}, lambda x: {step}, a))"
    source = f"{solve}({values}).reshape({(*v.shape, count)}).mean(-1)"
    w.let(source, v, exact=False, bound=v.bound + 3)


def branch(w):
    state, count = _state(w), w.random.choice([2, 2, 3])
    which, branches = w.index((), count), []
    for _ in range(count):
        own = [_parameter(w, v) for v in state]
        branches.append(
            _function(w, f"{listed(own)}:", own, lambda own=own: listed(_next_state(w, own)))
        )
    choice = f"cond({which} > 0, *" if count == 2 else f"switch({which}, "
    _results(w, f"lax.{choice}{listed(branches)}, *{listed(state)})", state)


def _call(w, arguments, count=1, is_mapped=False):
    """A function of some slices, or with the axis None of whole arrays, and its results."""
    parameters, results = [_parameter(w, v, axis) for v, axis in arguments], []

    def finish():
        if is_mapped and w.chance(0.5):
            w.step([loop_on_floats, counted_loop, branch])
        results.extend(w.unused()[-3:] or w.scope[-1:])
        return listed(results)

    head = f"{listed(parameters)}:"
    return _function(w, head, parameters, finish, count, is_mapped, has_refs=False), results


def vmap(w):
    v, u = w.pick(lambda v: v.shape and 0 < min(v.shape) <= 40), w.pick()
    axis = w.random.choice([axis for axis, size in enumerate(v.shape) if size <= 40])
    count, out_axis = v.shape[axis], w.random.choice([0, 0, -1])
    arguments = [(v, axis), (u, u.shape.index(count) if count in u.shape else None)]
    arguments.append((w.like((count,), w.random.choice(["i32", "f32"]), exact=True), 0))
    name, results = _call(w, arguments, count, is_mapped=True)
    given, axes = zip(*arguments, strict=True)
    call = f"fx.vmap({name}, {axes}, {out_axis}){listed(given)}"
    _results(w, call, [_stacked(y, count, out_axis) for y in results])


def map_rows(w):
    v = w.pick(lambda v: v.shape and v.size and v.shape[0] <= 40)
    name, results = _call(w, [(v, 0)], v.shape[0], is_mapped=True)
    # JAX cannot join batches of empty results.
    batch_size = w.random.choice([None, 2, 3]) if all(y.size for y in results) else None
    call = f"lax.map({name}, {v}, batch_size={batch_size})"
    _results(w, call, [_stacked(y, v.shape[0]) for y in results])


def wrapped_call(w):
    v = w.pick()
    name, results = _call(w, [(v, None)])
    _results(w, f"fx.{w.random.choice(['jit', 'checkpoint'])}({name})({v})", results)


def use_ref(w):
    if w.has_gradient or (w.depth and not w.refs):
        raise Unsuitable
    if not w.refs:
        v = w.shrink(w.pick_filled(exact=True))
        w.refs.append(v._replace(name=w.name("r"), bound=SMALL))
        w.lines.append(f"{w.refs[0]} = fx.new_ref({v})")
    (ref,) = w.refs
    for is_write in (w.chance(0.7), False):
        row = w.index((), ref.shape[0], True)
        index, shape = w.random.choice([("...", ref.shape), (row, ref.shape[1:])])
        if is_write:
            value = w.shrink(w.like(shape, ref.dtype, exact=True))
            w.lines.append(f"{ref}[{index}] = {value}")
        else:
            _results(w, f"({ref}[{index}],)", [ref._replace(shape=shape)])


CONTROL_STEPS = {
    scan: 2, counted_loop: 1, loop_on_floats: 1, mapped_iteration: 1, branch: 2, vmap: 3,
    map_rows: 1, wrapped_call: 1, use_ref: 1,
}  # fmt: skip
