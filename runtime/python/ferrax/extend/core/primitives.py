"""The primitives that equations hold."""

from ferrax._src.lax.primitives import *  # noqa: F403
from ferrax._src.transforms.jaxprs.calls import call_p as call_p
from ferrax._src.transforms.jaxprs.calls import closed_call_p as closed_call_p
from ferrax._src.transforms.jaxprs.calls import custom_jvp_call_p as custom_jvp_call_p
from ferrax._src.transforms.jaxprs.calls import custom_vjp_call_p as custom_vjp_call_p
from ferrax._src.transforms.jaxprs.calls import jit_p as jit_p
