"""Names of the pickle format: Programs and functions that travel by value."""

from ferrax._src.io.pickling import revive_jitted as revive_jitted
from ferrax._src.io.pickling import revive_program as revive_program
