"""Training a forest with XGBoost."""

import importlib
import json
import operator
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ferrax import _core
from ferrax._src.base.types import ArrayLike, BoosterParam, DataType
from ferrax._src.io.forests.forest import Forest, History
from ferrax._src.io.forests.labels import stored_labels, with_allowed_names, with_labels

if TYPE_CHECKING:
    from ferrax._src.io.forests.loss import Loss, Objective


def _xgboost() -> Any:
    try:
        return importlib.import_module("xgboost")
    except ModuleNotFoundError as error:
        if error.name != "xgboost":
            raise
        raise ModuleNotFoundError(
            'training trees needs XGBoost.\nFix: pip install "ferrax[trees]".', name="xgboost"
        ) from None


def _settings(params: BoosterParam) -> dict[str, Any]:
    """The last value of each key, and all values of `eval_metric`."""
    settings: dict[str, Any] = {}
    for pair in params.items() if isinstance(params, Mapping) else params:
        if not (isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[0], str)):
            raise TypeError(f"params is a dict or a list of (name, value), but holds {pair!r}.")
        key, value = pair
        if key == "eval_metric":
            value = [*settings.get(key, []), *([value] if isinstance(value, str) else value or [])]
        settings[key] = value
    if settings.get("booster") == "gblinear":
        raise ValueError("the booster gblinear is linear, and grows no trees.\nFix: leave it out.")
    return settings


def _named(evals: Any) -> dict[str, tuple[Any, Any]]:
    entries = (
        [(*pair, name) for name, pair in evals.items()] if isinstance(evals, Mapping) else evals
    )
    named: dict[str, tuple[Any, Any]] = {}
    for number, entry in enumerate(entries):
        if not (isinstance(entry, tuple) and len(entry) in (2, 3)):
            raise TypeError("evals is a list of (table, label) or (table, label, name), or a dict.")
        name = entry[2] if entry[2:] else f"validation_{number}"
        # XGBoost reports scores as text, which it splits at these.
        if not isinstance(name, str) or name in named or set(name) & set("-: \t\n") or not name:
            raise ValueError(f"evals need distinct names without spaces, - or :, but got {name!r}.")
        named[name] = entry[0], entry[1]
    return named


def _binning(settings: dict[str, Any]) -> dict[str, Any] | None:
    """Options for a matrix that keeps only bins, if the method of training can use one."""
    if settings.get("tree_method") not in (None, "auto", "hist") or "updater" in settings:
        return None
    threads = settings.get("nthread", settings.get("n_jobs"))
    return {"max_bin": int(settings.get("max_bin", 256)), "nthread": threads and int(threads)}


def _scorer(xgboost: Any, objective: "Objective", watched: dict[str, tuple[Any, Any]]) -> Any:
    """A callback that logs the mean loss. XGBoost would round a custom metric to six decimals."""

    class Scorer(xgboost.callback.TrainingCallback):  # type: ignore[misc]
        def after_iteration(self, model: Any, epoch: int, evals_log: History) -> bool:
            for name, (examples, matrix) in watched.items():
                labels, _ = examples.targets
                score = objective.mean(model.predict(matrix, output_margin=True), labels)
                evals_log.setdefault(name, {}).setdefault("loss", []).append(score)
            return False

    return Scorer()


def _base_score(
    xgboost: Any, settings: dict[str, Any], matrix: Any, objective: "Objective", targets: Any
) -> str:
    """The best constant of the loss, as XGBoost takes it."""
    # A model of no rounds tells how many outputs there are, and which link they have.
    blank = xgboost.train(settings, matrix, 0)
    default = np.asarray(blank.predict(matrix, output_margin=True)[0])
    start = objective.start(default, *targets)
    scores = _core.Forest(bytes(blank.save_raw("json"))).base_score(start.ravel().tolist())
    return json.dumps(scores if start.ndim else scores[0])


def train(
    params: BoosterParam,
    table: DataType,
    label: ArrayLike | Sequence[Any] | str | None,
    rounds: int,
    *,
    evals: Sequence[tuple[Any, ...]] | Mapping[str, tuple[Any, Any]] = (),
    loss: "Loss | None" = None,
    weight: ArrayLike | None = None,
    early_stopping_rounds: int | None = None,
    verbose: bool | int = False,
) -> Forest:
    """Boost trees with XGBoost, which the extra `ferrax[trees]` installs.

    `params` are XGBoost's. In a list of pairs the last value of a key wins, except that every
    `eval_metric` counts. `table` is anything that `ferrax.data.table` takes, or
    `ferrax.data.batches`. `label` is an array, the name of a column, or None for the table's own.

    `evals` holds `(table, label)` or `(table, label, name)`. Their scores go to `forest.history`,
    and are printed every `verbose` rounds. With `early_stopping_rounds`, training ends once the
    last score has not improved for that long, and the forest predicts with its best round.

    `loss(margin, label)` is the loss of one example, written with ferrax; its gradient and Hessian
    come from autodiff. The objective in `params` then only says how margins become predictions.
    Without a `base_score`, boosting starts from the constant that has the least loss.

    >>> x, y = jnp.array([[0.0], [0.0], [1.0], [1.0]]), jnp.array([1.0, 3.0, 10.0, 30.0])
    >>> poisson = lambda margin, count: jnp.exp(margin) - count * margin
    >>> forest = train({"objective": "count:poisson"}, x, y, 60, loss=poisson)
    >>> forest.predict(x).round(2)
    Array([ 2.,  2., 20., 20.], dtype=float32)
    """
    # Loading a model and predicting need none of this.
    from ferrax._src.io.forests.examples import Examples
    from ferrax._src.io.forests.loss import Objective

    settings, named = _settings(params), _named(evals)
    if operator.index(rounds) < 1:
        raise ValueError(f"rounds must be 1 or more, but is {rounds}.")
    if early_stopping_rounds and not named:
        raise ValueError("early_stopping_rounds needs evals to judge by.")
    if loss is not None and not callable(loss):
        raise TypeError(f"loss must be a function, but is {loss!r}.\nFix: set params['objective'].")
    xgboost, binning = _xgboost(), _binning(settings)

    def shown(label: Any) -> Any:
        """XGBoost counts outputs by the label's columns, of which a loss may want more or fewer."""
        targets = int(settings.get("num_target") or 0)
        if loss is None or targets in (0, label[0].size) or settings.get("eval_metric"):
            return label
        return np.zeros((len(label), targets), np.float32)

    training = Examples(table, label, weight, None)
    labels, settings = stored_labels(training.schema), with_allowed_names(settings, training.schema)
    matrix = training.matrix(xgboost, binning, shown)
    watched = {}
    for name, (other, other_label) in named.items():
        if other is table and other_label is label and weight is None:
            watched[name] = training, matrix
        else:
            examples = Examples(other, other_label, None, training)
            same_bins = binning and binning | {"ref": matrix}
            watched[name] = examples, examples.matrix(xgboost, same_bins, shown)

    custom: dict[str, Any] = {}
    if loss is not None:
        objective = Objective(loss)
        custom["obj"] = lambda margins, _: objective.derivatives(margins, *training.targets)
        if settings.get("base_score") is None and int(settings.get("boost_from_average", 1)):
            settings["base_score"] = _base_score(
                xgboost, settings, matrix, objective, training.targets
            )
        if not settings.get("eval_metric"):
            settings["disable_default_eval_metric"] = True
            custom["callbacks"] = [_scorer(xgboost, objective, watched)]
    history: History = {}
    booster = xgboost.train(
        settings,
        matrix,
        rounds,
        evals=[(scored, name) for name, (_, scored) in watched.items()],
        evals_result=history,
        early_stopping_rounds=early_stopping_rounds,
        verbose_eval=verbose,
        **custom,
    )
    model = with_labels(bytes(booster.save_raw("json")), labels, training.schema)
    return Forest(model, {name: dict(scores) for name, scores in history.items()})
