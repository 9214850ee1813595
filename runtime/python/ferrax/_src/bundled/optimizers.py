"""The optimizers and schedules of `example_libraries.optimizers`."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ferrax import _core
from ferrax._core import Array, PyTreeDef
from ferrax._src.base import pytrees
from ferrax._src.base.pytree_nodes import register_pytree_node
from ferrax._src.base.types import PyTree
from ferrax._src.numpy import api as jnp

Schedule = Callable[[Any], Any]
_Rate = float | Schedule
# Checkpoints name the classes of a state, by a module that will stay.
_PUBLIC = "ferrax.example_libraries.optimizers"


class OptimizerState(NamedTuple):
    """The leaves and the structure of each parameter's state, and the parameters' structure."""

    packed_state: tuple[list[Any], ...]
    tree_def: PyTreeDef
    subtree_defs: tuple[PyTreeDef, ...]


OptimizerState.__module__ = _PUBLIC
register_pytree_node(
    OptimizerState,
    lambda state: ([state.packed_state], state[1:]),
    lambda structure, children: OptimizerState(children[0], *structure),
)


class Optimizer(NamedTuple):
    """`init_fn(params)` and `update_fn(i, grads, state)` give a state for `params_fn`."""

    init_fn: Callable[[PyTree], OptimizerState]
    update_fn: Callable[[Any, PyTree, OptimizerState], OptimizerState]
    params_fn: Callable[[OptimizerState], PyTree]


def _pack(tree: PyTreeDef, states: list[Any]) -> OptimizerState:
    flat = [_core.flatten(state) for state in states]
    return OptimizerState(tuple(pair[0] for pair in flat), tree, tuple(pair[1] for pair in flat))


def _states(state: OptimizerState) -> list[Any]:
    return list(map(PyTreeDef.unflatten, state.subtree_defs, state.packed_state))


def _over_trees(start: Any, step: Any, read: Any) -> Optimizer:
    def init(params: PyTree) -> OptimizerState:
        leaves, tree = _core.flatten(params)
        return _pack(tree, [start(leaf) for leaf in leaves])

    def update(i: Any, grads: PyTree, state: OptimizerState) -> OptimizerState:
        leaves, tree = _core.flatten(grads)
        if tree != state.tree_def:
            raise TypeError(f"the gradients are {tree}, but the parameters are {state.tree_def}.")
        new = _pack(tree, [step(i, g, s) for g, s in zip(leaves, _states(state), strict=True)])
        if new.subtree_defs != state.subtree_defs:
            raise TypeError(
                f"an update changed the state from {state.subtree_defs} to {new.subtree_defs}."
            )
        return new

    return Optimizer(init, update, lambda s: s.tree_def.unflatten(map(read, _states(s))))


def optimizer(opt_maker: Callable[..., Any]) -> Callable[..., Optimizer]:
    """Decorate a function that returns `(init, update, get_params)` for one array, so that they
    work on pytrees of arrays."""
    return functools.wraps(opt_maker)(lambda *a, **k: _over_trees(*opt_maker(*a, **k)))


def _descent(step_size: _Rate, slots: int, rule: Callable[..., tuple[Any, ...]]) -> Optimizer:
    """`rule(i, rate, g, *slots)` gives what to subtract, and the slots. They start at 0."""
    schedule = make_schedule(step_size)

    def step(i: Any, g: Any, state: tuple[Any, ...]) -> tuple[Any, ...]:
        change, *kept = rule(i, schedule(i), g, *state[1:])
        return state[0] - change, *kept

    def start(x: Any) -> tuple[Any, ...]:
        return x, *(jnp.zeros_like(x) for _ in range(slots))

    return _over_trees(start, step, lambda state: state[0])


def _blend(old: Any, new: Any, decay: Any) -> Any:
    return decay * old + (1 - decay) * new


def _unbiased(average: Array, decay: float, i: Any) -> Any:
    return average / (1 - jnp.asarray(decay, average.dtype) ** (i + 1))


def _normalized(g: Any, squares: Any) -> Any:
    return g * jnp.where(squares > 0, 1 / jnp.sqrt(squares), 0)


def sgd(step_size: _Rate) -> Optimizer:
    """Plain gradient descent."""
    schedule = make_schedule(step_size)
    return _over_trees(lambda x: x, lambda i, g, x: x - schedule(i) * g, lambda x: x)


def momentum(step_size: _Rate, mass: float) -> Optimizer:
    """Descent along a velocity, which decays by `mass` and gains each gradient."""

    def rule(i: Any, rate: Any, g: Any, velocity: Any) -> tuple[Any, ...]:
        velocity = g + mass * velocity
        return rate * velocity, velocity

    return _descent(step_size, 1, rule)


def nesterov(step_size: _Rate, mass: float) -> Optimizer:
    """Like `momentum`, but looking one step ahead."""

    def rule(i: Any, rate: Any, g: Any, velocity: Any) -> tuple[Any, ...]:
        velocity = g + mass * velocity
        return rate * (g + mass * velocity), velocity

    return _descent(step_size, 1, rule)


def adagrad(step_size: _Rate, momentum: float = 0.9) -> Optimizer:
    """Descent with gradients divided by the root of their summed squares, then averaged."""

    def rule(i: Any, rate: Any, g: Any, squares: Any, average: Any) -> tuple[Any, ...]:
        squares = squares + g * g
        average = _blend(average, _normalized(g, squares), momentum)
        return rate * average, squares, average

    return _descent(step_size, 2, rule)


def rmsprop(step_size: _Rate, gamma: float = 0.9, eps: float = 1e-8) -> Optimizer:
    """Descent with gradients divided by their root mean square, which decays by `gamma`."""

    def rule(i: Any, rate: Any, g: Any, squares: Any) -> tuple[Any, ...]:
        squares = _blend(squares, g * g, gamma)
        return rate * g / jnp.sqrt(squares + eps), squares

    return _descent(step_size, 1, rule)


def rmsprop_momentum(
    step_size: _Rate, gamma: float = 0.9, eps: float = 1e-8, momentum: float = 0.9
) -> Optimizer:
    """`rmsprop` whose steps add up to a velocity, which decays by `momentum`."""

    def rule(i: Any, rate: Any, g: Any, squares: Any, velocity: Any) -> tuple[Any, ...]:
        squares = _blend(squares, g * g, gamma)
        velocity = rate * g / jnp.sqrt(squares + eps) + momentum * velocity
        return velocity, squares, velocity

    return _descent(step_size, 2, rule)


def adam(step_size: _Rate, b1: float = 0.9, b2: float = 0.999, eps: float = 1e-8) -> Optimizer:
    """Adam: the mean gradient over its root mean square, which decay by `b1` and `b2`."""

    def rule(i: Any, rate: Any, g: Any, mean: Any, squares: Any) -> tuple[Any, ...]:
        mean, squares = _blend(mean, g, b1), _blend(squares, g * g, b2)
        spread = jnp.sqrt(_unbiased(squares, b2, i)) + eps
        return rate * _unbiased(mean, b1, i) / spread, mean, squares

    return _descent(step_size, 2, rule)


def adamax(step_size: _Rate, b1: float = 0.9, b2: float = 0.999, eps: float = 1e-8) -> Optimizer:
    """Adam with a decaying maximum in place of the root mean square."""

    def rule(i: Any, rate: Any, g: Any, mean: Any, peak: Any) -> tuple[Any, ...]:
        mean, peak = _blend(mean, g, b1), jnp.maximum(jnp.abs(g), b2 * peak)
        return rate * _unbiased(mean, b1, i) / (peak + eps), mean, peak

    return _descent(step_size, 2, rule)


def sm3(step_size: _Rate, momentum: float = 0.9) -> Optimizer:
    """Like `adagrad`, but keeping only one vector of summed squares for each axis."""
    schedule = make_schedule(step_size)

    def start(x: Any) -> tuple[Any, ...]:
        x = jnp.asarray(x)
        return x, jnp.zeros_like(x), [jnp.zeros(size, x.dtype) for size in x.shape or (1,)]

    def step(i: Any, g: Any, state: tuple[Any, ...]) -> tuple[Any, ...]:
        x, average, bounds = state
        others = [(*range(axis), *range(axis + 1, len(bounds))) for axis in range(len(bounds))]
        squares = g * g + functools.reduce(jnp.minimum, map(jnp.expand_dims, bounds, others))
        average = _blend(average, _normalized(g, squares.reshape(x.shape)), momentum)
        return x - schedule(i) * average, average, [jnp.max(squares, axes) for axes in others]

    return _over_trees(start, step, lambda state: state[0])


def constant(step_size: float) -> Schedule:
    """The schedule that never changes."""
    return lambda i: step_size


def exponential_decay(step_size: float, decay_steps: float, decay_rate: float) -> Schedule:
    """A schedule that shrinks smoothly by the factor `decay_rate` every `decay_steps`."""
    return lambda i: step_size * decay_rate ** (i / decay_steps)


def inverse_time_decay(
    step_size: float, decay_steps: float, decay_rate: float, staircase: bool = False
) -> Schedule:
    """`step_size / (1 + decay_rate * periods)`, where a `staircase` counts only whole periods."""

    def schedule(i: Any) -> Any:
        periods = i / decay_steps
        return step_size / (1 + decay_rate * (jnp.floor(periods) if staircase else periods))

    return schedule


def polynomial_decay(
    step_size: float, decay_steps: float, final_step_size: float, power: float = 1.0
) -> Schedule:
    """A schedule that falls to `final_step_size` over `decay_steps`, and stays there."""
    drop = step_size - final_step_size
    return lambda i: final_step_size + drop * jnp.maximum(1 - i / decay_steps, 0) ** power


def piecewise_constant(boundaries: Any, values: Any) -> Schedule:
    """A schedule that moves on to the next of `values` after each step in `boundaries`."""
    edges, levels = jnp.asarray(boundaries), jnp.asarray(values)
    if edges.ndim != 1 or levels.shape != (edges.size + 1,):
        raise ValueError(
            "piecewise_constant needs two sequences, with one more value than boundaries."
        )
    return lambda i: levels[jnp.sum(edges < i)]


def make_schedule(scalar_or_schedule: _Rate) -> Schedule:
    """A schedule as it is, or a number as a constant one."""
    if callable(scalar_or_schedule):
        return scalar_or_schedule
    if jnp.ndim(scalar_or_schedule):
        raise TypeError(f"a step size is a number or a function, but got {scalar_or_schedule!r}.")
    return constant(scalar_or_schedule)


def l2_norm(tree: PyTree) -> Array:
    """The Euclidean length of all leaves together."""
    return jnp.sqrt(sum(jnp.vdot(leaf, leaf) for leaf in pytrees.leaves(tree)))


def clip_grads(grad_tree: PyTree, max_norm: float) -> PyTree:
    """The gradients, scaled down if their `l2_norm` exceeds `max_norm`."""
    norm = l2_norm(grad_tree)
    factor = jnp.where(norm < max_norm, 1, max_norm / norm)
    return pytrees.tree_map(lambda g: g * factor, grad_tree)


class JoinPoint:
    """One parameter's state, as a single leaf."""

    __module__ = _PUBLIC

    def __init__(self, subtree: PyTree) -> None:
        self.subtree = subtree

    def __iter__(self) -> Iterator[PyTree]:
        return iter([self.subtree])


def unpack_optimizer_state(opt_state: OptimizerState) -> PyTree:
    """A pytree like the parameters, with each one's state in a `JoinPoint`, ready to pickle."""
    return opt_state.tree_def.unflatten(map(JoinPoint, _states(opt_state)))


def pack_optimizer_state(marked_pytree: PyTree) -> OptimizerState:
    """Undo `unpack_optimizer_state`."""
    points, tree = _core.flatten(marked_pytree)
    return _pack(tree, [point.subtree for point in points])
