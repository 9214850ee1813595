"""The Forest class, and loading one."""

import operator
import os
from typing import Any, Literal

import numpy as np

from ferrax import _core
from ferrax._core import Array, Symbol
from ferrax._src import hooks
from ferrax._src.array.conversion import from_numpy, to_array
from ferrax._src.base.html import Report
from ferrax._src.base.pytree_nodes import register_static
from ferrax._src.base.sites import warn
from ferrax._src.base.types import ArrayLike, DataType, IterationRange, ModelIn
from ferrax._src.io.forests.schema import ForestSchema, to_table
from ferrax._src.io.tables.schema import Labels
from ferrax._src.io.tables.storage import share

History = dict[str, dict[str, list[float]]]
Importance = Literal["weight", "gain", "cover", "total_gain", "total_cover"]

_READ_SIZE = 1 << 24
# Which of a feature's totals each kind reads, and whether it is a mean over the splits.
_IMPORTANCES = {
    "weight": (0, False),
    "gain": (1, True),
    "cover": (2, True),
    "total_gain": (1, False),
    "total_cover": (2, False),
}


class Forest:
    """A tree ensemble that never changes. `load` and `train` make one.

    To `jit`, a forest that is passed as an argument is a constant.
    """

    # Pickles name the class, so they get its public name.
    __module__ = "ferrax.trees"

    def __init__(self, model: bytes, history: History | None = None) -> None:
        self._native = _core.Forest(model)
        self._model, self._history = model, history or {}
        self._schema = ForestSchema.of_forest(self._native)
        _, self._outputs, self._rounds, self._trees = self._native.sizes()
        self._version, self._objective, self._attributes = self._native.origin()
        # XGBoost 1.5 to 1.7 call the last round the best even without a score, and it goes stale
        # when training goes on.
        is_unscored = (
            "best_ntree_limit" in self._attributes and "best_score" not in self._attributes
        )
        best = self.best_iteration
        self._usual_rounds = (0, 0 if best is None or is_unscored else min(best + 1, self._rounds))

    def __reduce__(self) -> tuple[Any, ...]:
        return Forest, (self._model, self._history)

    def to_bytes(self) -> bytes:
        """The model file, which XGBoost reads too. That of a trained forest is JSON."""
        return self._model

    @property
    def objective(self) -> str:
        """XGBoost's name for the objective, which decides how margins become predictions."""
        return self._objective

    @property
    def num_features(self) -> int:
        """How many columns a table must have."""
        return self._schema.width

    @property
    def num_outputs(self) -> int:
        """How many margins a row has: one for each class or target."""
        return self._outputs

    @property
    def num_rounds(self) -> int:
        """How many rounds of boosting there were."""
        return self._rounds

    @property
    def num_trees(self) -> int:
        """How many trees there are. A round may grow several."""
        return self._trees

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        """The names of the columns in training, if they had any."""
        return self._schema.names

    @property
    def feature_types(self) -> tuple[str, ...] | None:
        """The types of the columns in training, if the model has them."""
        return self._schema.types

    @property
    def categories(self) -> dict[str | int, Labels]:
        """The labels of each category column, by name or else position, if the model has them."""
        schema = self._schema
        return {schema.key(at): labels for at, labels in schema.labels.items() if labels}

    @property
    def best_iteration(self) -> int | None:
        """The best round, counted from 0, if training stopped early."""
        text = self._attributes.get("best_iteration", "")
        return int(text) if text.isdecimal() else None

    @property
    def history(self) -> History:
        """From `train`: for each of `evals` and each metric, the score after every round."""
        return self._history

    def encode(self, x: DataType) -> Array:
        """A table as a float32 matrix in which categories have this model's codes.

        `predict` does this itself. Call it to pass a table into a jitted function, which sees only
        numbers.
        """
        return self._schema.encode(x)

    def predict(
        self,
        x: DataType,
        *,
        iteration_range: IterationRange | None = None,
        output_margin: bool = False,
        base_margin: ArrayLike | None = None,
    ) -> Array:
        """Float32 predictions, of shape `(rows,)` or, if a row has several, `(rows, outputs)`.

        `x` is a matrix, which may be traced, or anything that `ferrax.data.table` takes. Labelled
        categories are matched by label, and plain numbers are read as codes.

        `iteration_range` is half-open and counts rounds. An end of 0 means through the last, and
        "best" stops after `best_iteration`, as the default does if training stopped early.
        `output_margin` gives the sums of the leaves, before the objective's link. `base_margin`
        replaces the margins that the model starts from.
        """
        begin, end = self._usual_rounds if iteration_range is None else self._range(iteration_range)
        native, margins = self._native, bool(output_margin)
        if type(x) is np.ndarray and base_margin is None:
            result = native.predict_in_place(x, begin, end, margins)
            if result is not None:
                return result
        operands, rows = self._operands(x)
        is_sparse = len(operands) > 1
        if base_margin is not None:
            operands.append(self._margins(base_margin, rows))
        return native.predict(operands, is_sparse, begin, end, margins)

    def _operands(self, x: Any) -> tuple[list[Array], Any]:
        """The arrays that hold a table, and its number of rows."""
        if isinstance(x, Array | np.ndarray) and x.ndim != 2:
            raise ValueError(
                f"a forest takes a matrix of shape (rows, {self._schema.width}), but got the shape "
                f"{x.shape}.\nFix: pass one row as x[None], and map over more axes with vmap."
            )
        if type(x) is np.ndarray and x.dtype.kind in "biuf":
            x = from_numpy(x, np.dtype(np.float32))
        if isinstance(x, Array):
            return [x], x.shape[0]
        table = self._schema.conform(to_table(x))
        if not table.is_sparse:
            return [table.values], len(table)
        return [share(part) for part in table.csr()], len(table)

    def _margins(self, base_margin: Any, rows: Any) -> Array:
        margins = to_array(base_margin, np.float32, "base_margin")
        shape = (rows,) if self._outputs == 1 else (rows, self._outputs)
        if margins.ndim == 0:
            return _core.bind("broadcast", margins, shape=shape)
        # XGBoost also takes them as a column, and flattened.
        is_reshaped = margins.shape in ((rows, self._outputs), (rows * self._outputs,))
        return margins.reshape(shape) if is_reshaped and margins.shape != shape else margins

    def _range(self, rounds: Any) -> tuple[int, int]:
        if isinstance(rounds, str) and rounds == "best":
            if (best := self.best_iteration) is None:
                raise ValueError(
                    'iteration_range="best" needs a best_iteration, and this model has none.\n'
                    "Fix: train with early_stopping_rounds, or give a pair of rounds."
                )
            rounds = (0, best + 1)
        ends = rounds if isinstance(rounds, tuple | list) and len(rounds) == 2 else ()
        if any(isinstance(end, Symbol) for end in ends):
            raise TypeError(
                "iteration_range must be known when a function is traced.\n"
                'Fix: add "iteration_range" to static_argnames.'
            )
        try:
            begin, end = (operator.index(end) for end in ends if not isinstance(end, bool))
        except (TypeError, ValueError):
            error = ValueError if isinstance(rounds, str) else TypeError
            raise error(
                f'iteration_range must be two integers, or "best", but is {rounds!r}.'
            ) from None
        if begin < 0 or end < 0:
            raise ValueError(
                f"iteration_range={rounds!r} is negative.\n"
                "Fix: count rounds from 0; an end of 0 means through the last."
            )
        if max(begin, end) > self._rounds:
            raise ValueError(
                f"iteration_range={rounds!r} is out of range: the model has {self._rounds} rounds."
                "\nFix: count rounds, not trees; an end of 0 means through the last."
            )
        return begin, end

    def importance(self, kind: Importance = "total_gain") -> dict[str | int, float]:
        """For each feature in use, by name or else position, how much it matters; largest first.

        "weight" counts its splits. "gain" is how much they lowered the loss, and "cover" the sum
        of the Hessians of their rows, both on average; "total_gain" and "total_cover" add these up.
        """
        if kind not in _IMPORTANCES:
            raise ValueError(f"kind must be one of {list(_IMPORTANCES)}, but is {kind!r}.")
        which, is_mean = _IMPORTANCES[kind]
        scores = {
            self._schema.key(feature): totals[which] / (totals[0] if is_mean else 1)
            for feature, totals in self._native.importance().items()
        }
        return dict(sorted(scores.items(), key=lambda item: -item[1]))

    def tree(self, index: int, *, max_nodes: int = 127) -> Report:
        """One tree to look at, level by level as far as `max_nodes`."""
        if not -self._trees <= operator.index(index) < self._trees:
            raise IndexError(f"there is no tree {index}: the model has {self._trees}.")
        report: Report = hooks.tree_report(
            self, index % self._trees, max(1, operator.index(max_nodes))
        )
        return report

    def __repr__(self) -> str:
        return hooks.forest_text(self)

    def _repr_html_(self) -> str:
        return hooks.forest_html(self)


register_static(Forest)


def _read(path: str | os.PathLike[str]) -> bytes:
    with open(os.path.expanduser(path), "rb") as file:
        _core.Forest.check_size(os.fstat(file.fileno()).st_size)
        # A pipe has no size to check beforehand.
        parts: list[bytes] = []
        while part := file.read(_READ_SIZE):
            _core.Forest.check_size(len(parts) * _READ_SIZE + len(part))
            parts.append(part)
    return b"".join(parts)


def _from_file(path: str | os.PathLike[str]) -> Forest:
    if isinstance(path, str) and path.lstrip().startswith("{") and not os.path.exists(path):
        raise TypeError("load takes text as a path, but this looks like JSON.\nFix: .encode() it.")
    try:
        return Forest(_read(path))
    except ValueError as error:
        raise ValueError(f"{os.fspath(path)}: {error}") from None


def load(model: ModelIn) -> Forest:
    """Read a model of XGBoost 1.3 to 3.x, saved as JSON or UBJSON, from a path or from bytes.

    It needs no XGBoost. The contents decide the format, not the file's name.

    >>> trained = fx.trees.train({"eta": 1, "lambda": 0}, [[0.0], [1.0]], [10.0, 20.0], 1)
    >>> load(trained.to_bytes()).predict([[0.5], [7.0]])
    Array([10., 20.], dtype=float32)
    """
    if isinstance(model, str | os.PathLike):
        forest = _from_file(model)
    elif isinstance(model, bytes | bytearray | memoryview):
        forest = Forest(bytes(model))
    else:
        raise TypeError(
            f"load takes a path or bytes, but got {type(model).__name__}.\n"
            "Fix: for an XGBoost model, pass booster.save_raw() or model.get_booster().save_raw()."
        )
    for position, labels in forest._schema.labels.items():
        if labels is None:
            warn(forest._schema.garbled(position))
    return forest
