"""First-order optimizers, each a triple of functions `(init, update, get_params)`.

>>> init, update, get_params = sgd(0.5)
>>> get_params(update(0, {"w": jnp.array(2.0)}, init({"w": jnp.array(3.0)})))
{'w': Array(2., dtype=float32, weak_type=True)}

A `step_size` is a number, or a schedule: a function of the step's number.
"""

from ferrax._src import naming as _naming
from ferrax._src.bundled.optimizers import (
    JoinPoint,
    Optimizer,
    OptimizerState,
    Schedule,
    adagrad,
    adam,
    adamax,
    clip_grads,
    constant,
    exponential_decay,
    inverse_time_decay,
    l2_norm,
    make_schedule,
    momentum,
    nesterov,
    optimizer,
    pack_optimizer_state,
    piecewise_constant,
    polynomial_decay,
    rmsprop,
    rmsprop_momentum,
    sgd,
    sm3,
    unpack_optimizer_state,
)

__all__ = [
    "JoinPoint",
    "Optimizer",
    "OptimizerState",
    "Schedule",
    "adagrad",
    "adam",
    "adamax",
    "clip_grads",
    "constant",
    "exponential_decay",
    "inverse_time_decay",
    "l2_norm",
    "make_schedule",
    "momentum",
    "nesterov",
    "optimizer",
    "pack_optimizer_state",
    "piecewise_constant",
    "polynomial_decay",
    "rmsprop",
    "rmsprop_momentum",
    "sgd",
    "sm3",
    "unpack_optimizer_state",
]

_naming.publish(__name__)
