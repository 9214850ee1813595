"""Programs built one statement at a time: declare feeds, compute with them, and run later."""

from ferrax._src import naming as _naming
from ferrax._src.io.programs.program import CompiledProgram, Program
from ferrax._src.io.programs.saving import load_inference_model, save_inference_model
from ferrax._src.io.programs.static import data, default_main_program, program_guard

__all__ = [
    "CompiledProgram",
    "Program",
    "data",
    "default_main_program",
    "load_inference_model",
    "program_guard",
    "save_inference_model",
]

_naming.publish(__name__)
