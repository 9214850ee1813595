"""The steps of `jit`, taken one at a time: `f.trace(x).lower().compile()`."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

from ferrax import _core
from ferrax._core import ShapedArray
from ferrax._src import hooks
from ferrax._src.array import placement
from ferrax._src.array.abstract import Text
from ferrax._src.base import html, notices
from ferrax._src.base.runtime_error import JaxRuntimeError
from ferrax._src.base.types import DType, PyTree, Shape
from ferrax._src.transforms.cost import estimate_cost
from ferrax._src.transforms.staging import Staged, flatten_arrays, shapes_of

Jit = functools.partial[Any]
"""`jit`, with the `donate_argnums` for a function of the flat arguments."""
CompilerOptions = dict[str, str | bool]

_MOST_LINES = 400
_EFFORTS = (
    "exec_time_optimization_effort",
    "memory_fitting_effort",
    "memory_fitting_level",
    "optimization_level",
)


@dataclasses.dataclass(frozen=True)
class ArgInfo:
    """One leaf of the arguments that are not static."""

    _aval: ShapedArray
    donated: bool

    @property
    def shape(self) -> Shape:
        """The size of each axis."""
        return self._aval.shape

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self._aval.dtype


class _Stage:
    def __init__(
        self, staged: Staged, in_tree: _core.PyTreeDef, jit: Jit, placements: Sequence[int]
    ) -> None:
        self._staged = staged
        self._jit = jit
        self._placements = placements
        self.in_tree = in_tree
        self.out_tree = staged.out_tree

    @property
    def in_avals(self) -> PyTree:
        """The types of the arguments that are not static, as `(args, kwargs)`."""
        return self.in_tree.unflatten(self._staged.program.in_types)

    @property
    def out_info(self) -> PyTree:
        """The shapes and dtypes of the results."""
        return shapes_of(self._staged)

    @property
    def donate_argnums(self) -> tuple[int, ...]:
        """Which leaves of the arguments give their memory to the results."""
        return tuple(self._jit.keywords["donate_argnums"])

    @property
    def args_info(self) -> PyTree:
        """An `ArgInfo` for each leaf of the arguments that are not static, as `(args, kwargs)`."""
        types, donated = self._staged.program.in_types, set(self.donate_argnums)
        return self.in_tree.unflatten(ArgInfo(ty, at in donated) for at, ty in enumerate(types))

    def cost_analysis(self) -> dict[str, float] | None:
        """The `flops`, `transcendentals` and `bytes accessed` of the operations, before fusion.

        A scan counts for its length, a `while_loop` for one step, and a `cond` for its dearest
        branch. Factorizations, FFTs and sorts add no flops. With named sizes the answer is None.

        >>> fx.jit(jnp.matmul).lower(jnp.ones((2, 3)), jnp.ones((3, 4))).cost_analysis()["flops"]
        48.0
        """
        return estimate_cost(self._staged.program)

    def _sections(self) -> dict[str, str]:
        program = self._staged.program
        sections = {"Program": str(program)}
        try:
            preview = program.preview()
            sections["Fused plan"] = preview["plan"]
            sections["Kernels"] = preview["kernels"].strip()
            sections["Generated code"] = preview["code"]
        except (ValueError, NotImplementedError) as error:
            sections["Fused plan"] = f"It cannot be compiled: {error}"
        return {title: text.rstrip() for title, text in sections.items() if text}

    def _text(self) -> str:
        return "\n\n".join(f"── {name} ──\n{_cut(x)}" for name, x in self._sections().items())

    def _markup(self) -> str:
        folds = [
            html.fold(
                title + html.faint(f" · {html.plural(len(text.splitlines()), 'line')}"),
                html.preformatted(html.escape(_cut(text), 100 * _MOST_LINES)),
                is_open=at < 2 and text.count("\n") < 40,
            )
            for at, (title, text) in enumerate(self._sections().items())
        ]
        return html.card(type(self).__name__, (), "".join(folds))


class Compiled(_Stage):
    """A function for one signature. Call it without its static arguments."""

    def __init__(
        self, staged: Staged, in_tree: _core.PyTreeDef, jit: Jit, placements: Sequence[int]
    ) -> None:
        super().__init__(staged, in_tree, jit, placements)
        self._types = staged.program.in_types
        self._plan = staged.program.plan()  # Compiles, so that the first call finds the code.
        self._run = jit(lambda *arrays: staged.out_tree.unflatten(staged(arrays)))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        arrays, tree = flatten_arrays((args, kwargs), "arguments", refs=True)
        types = [array.aval for array in arrays]
        if tree != self.in_tree or not all(map(ShapedArray._matches, types, self._types)):
            raise TypeError(
                f"this function was compiled for (args, kwargs) like {self.in_avals}, but got "
                f"{tree.unflatten(types)}.\nFix: leave out static arguments, or call the jitted "
                "function itself."
            )
        return self._run(*arrays)

    @property
    def input_shardings(self) -> PyTree:
        """Where the arguments that are not static go, as `(args, kwargs)`."""
        return self.in_tree.unflatten(placement.argument_shardings(self._placements))

    @property
    def output_shardings(self) -> PyTree:
        """Where the results are."""
        return self.out_tree.unflatten(self._result_shardings())

    @property
    def input_formats(self) -> PyTree:
        """`input_shardings`, each with the row-major layout."""
        return _formats(self.input_shardings, self._types)

    @property
    def output_formats(self) -> PyTree:
        """`output_shardings`, each with the row-major layout."""
        return _formats(self.output_shardings, self._staged.out_types)

    @property
    def out_info(self) -> PyTree:
        """The shapes, dtypes and shardings of the results."""
        return shapes_of(self._staged, self._result_shardings())

    def _result_shardings(self) -> list[Any]:
        return placement.result_shardings(self._staged.program, self._placements)

    def runtime_executable(self) -> Text:
        """What runs, for debugging: the Program, its plan, its kernels and their code, whole."""
        return Text("\n\n".join(self._sections().values()))

    def as_text(self) -> str:
        """The loop kernels that the Program compiles to."""
        return self._plan

    def generated_code(self) -> str:
        """The code of those kernels, as assembly or CUDA C. Empty where they are interpreted."""
        return self._staged.program.preview()["code"]

    def __repr__(self) -> str:
        return self._text()

    def _repr_html_(self) -> str:
        return self._markup()

    def memory_analysis(self) -> None:
        """None, which is how JAX says that a backend makes no estimate."""


class _Listing(Text):
    __slots__ = ()

    def as_hlo_text(self) -> str:
        return str(self)

    def __reduce__(self) -> Any:
        return Text, (str(self),)


class Lowered(_Stage):
    """A Program that is ready to compile. It shows as that Program, its fused plan and its code."""

    def __repr__(self) -> str:
        return self._text()

    def _repr_html_(self) -> str:
        return self._markup()

    def as_text(self, dialect: str | None = None, *, debug_info: bool = False) -> str:
        """The Program, to read. It also stands for the dialects "hlo" and "stablehlo"."""
        if dialect not in (None, "hlo", "stablehlo"):
            raise ValueError(f"there is no dialect called {dialect!r}.\nFix: leave it out.")
        if dialect:
            notices.notice("dialect", f"this is a ferrax Program: ferrax has no `{dialect}`.")
        return str(self._staged.program)

    def compiler_ir(self, dialect: str | None = None) -> "_Listing":
        """What `as_text` gives. It is only to read: no other compiler takes it."""
        return _Listing(self.as_text(dialect))

    def compile(self, compiler_options: dict[str, Any] | None = None) -> Compiled:
        """A function that runs this Program, and never traces the original again."""
        check_compiler_options(compiler_options)
        return Compiled(self._staged, self.in_tree, self._jit, self._placements)


class Traced(_Stage):
    """A function that has been traced for one signature."""

    fun_name: str

    @property
    def out_avals(self) -> list[ShapedArray]:
        """The type of each leaf of the results."""
        return self._staged.out_types

    @property
    def jaxpr(self) -> Any:
        """What `make_jaxpr` would give."""
        return hooks.closed_jaxpr_of(self._staged.program)

    def lower(self, *, lowering_platforms: Sequence[str] | None = None) -> Lowered:
        """The next step. A Program serves every platform."""
        return Lowered(self._staged, self.in_tree, self._jit, self._placements)


def _formats(shardings: PyTree, types: list[ShapedArray]) -> PyTree:
    leaves, tree = _core.flatten(shardings)
    return tree.unflatten(map(hooks.layout.Format._row_major, (ty.ndim for ty in types), leaves))


def _cut(text: str) -> str:
    lines = text.splitlines()
    rest = [f"… {len(lines) - _MOST_LINES:,} more lines"] if len(lines) > _MOST_LINES else []
    return "\n".join(lines[:_MOST_LINES] + rest)


def check_compiler_options(options: dict[str, Any] | None) -> None:
    """They tune XLA, and so have no effect. One that makes a promise about results is refused."""
    for name in options or ():
        if not (str(name).startswith("xla_") or name in _EFFORTS):
            raise JaxRuntimeError(
                f"compiler_options has {name!r}, which is not one of XLA's.\nFix: leave it out."
            )
        if "determin" in name or "precision" in name:
            raise NotImplementedError(
                f"ferrax cannot honour {name!r} in compiler_options.\nFix: leave it out."
            )
