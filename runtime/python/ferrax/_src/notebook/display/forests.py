"""How a forest and its trees look, as text and as HTML."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ferrax._src.base import html
from ferrax._src.base.html import Report, escape, plural
from ferrax._src.io.forests.forest import Forest
from ferrax._src.io.forests.schema import ForestSchema
from ferrax._src.notebook.display.tables import printable

_FEATURES_SHOWN = 12
_NODES_OF_FIRST_TREE = 31
_ITEMS_SHOWN = 5


def _name(schema: ForestSchema, feature: int) -> str:
    return printable(schema.names[feature], 40) if schema.names else f"x[{feature}]"


def _details(forest: Forest) -> list[str]:
    outlines = [forest._native.outline(tree) for tree in range(forest.num_trees)]
    trees, best = plural(forest.num_trees, "tree"), forest.best_iteration
    if forest.num_rounds != forest.num_trees:
        trees += f" in {plural(forest.num_rounds, 'round')}"
    return [
        forest.objective,
        trees,
        plural(sum(outline[2] for outline in outlines), "leaf", "leaves"),
        f"depth {max((outline[3] for outline in outlines), default=0)}",
        plural(forest.num_features, "feature"),
        *([plural(forest.num_outputs, "output")] if forest.num_outputs > 1 else []),
        *([] if best is None else [f"best at round {best}"]),
    ]


def as_text(forest: Forest) -> str:
    return f"Forest({', '.join(_details(forest))})"


def as_html(forest: Forest) -> str:
    body = _importance(forest)
    if forest.num_trees:
        first = tree(forest, 0, _NODES_OF_FIRST_TREE)._repr_html_()
        body += html.fold(f"The first tree; {html.code('.tree(i)')} shows any other", first)
    size = html.size(len(forest.to_bytes()))
    source = f"{size} from XGBoost {'.'.join(map(str, forest._version))}"
    return html.card("Forest", [*map(escape, _details(forest)), source], body)


def _importance(forest: Forest) -> str:
    totals = forest._native.importance()
    # Older trees with several values to a leaf do not record their gains.
    has_gains = 0 < sum(abs(total[1]) for total in totals.values()) < math.inf
    scores = {feature: abs(total[1 if has_gains else 0]) for feature, total in totals.items()}
    ranked, whole = sorted(scores, key=lambda feature: -scores[feature]), sum(scores.values())
    rows = [
        [
            html.code(_name(forest._schema, feature)),
            html.bar(scores[feature] / scores[ranked[0]]),
            f"{scores[feature] / whole:.1%}",
            f"{totals[feature][0]:,.0f}",
        ]
        for feature in ranked[:_FEATURES_SHOWN]
    ]
    notes = []
    if rest := ranked[_FEATURES_SHOWN:]:
        share = sum(scores[feature] for feature in rest) / whole
        notes.append(f"{plural(len(rest), 'more feature')} with {share:.1%}")
    if unused := forest.num_features - len(ranked):
        notes.append(f"{plural(unused, 'feature')} unused")
    headings = ["feature", "importance", "of gain" if has_gains else "of splits", "splits"]
    table = html.table(headings, rows, "llrr") if rows else ""
    return table + (html.caption("; ".join(notes)) if notes else "")


def _some(items: list[Any]) -> str:
    more = f", … {len(items) - _ITEMS_SHOWN:,} more" if len(items) > _ITEMS_SHOWN else ""
    return ", ".join(printable(item, 24) for item in items[:_ITEMS_SHOWN]) + more


def _figure(x: float) -> str:
    return f"{x:,.0f}" if 1e3 <= abs(x) < 1e9 else f"{x:.4g}"


def _conditions(schema: ForestSchema, feature: int, test: Any, missing_left: bool) -> list[str]:
    """What sends a row left, and what sends it right."""
    name = _name(schema, feature)
    if isinstance(test, list):
        labels = schema.labels.get(feature) or ()
        members = _some([labels[code] if code < len(labels) else code for code in test])
        sides = [f"{name} not in {{{members}}}", f"{name} in {{{members}}}"]
    else:
        threshold = str(np.float32(test)).removesuffix(".0")
        sides = [f"{name} < {threshold}", f"{name} ≥ {threshold}"]
    sides[0 if missing_left else 1] += " or missing"
    return sides


def _lines(
    schema: ForestSchema, nodes: list[Any]
) -> Iterator[tuple[str, str, list[float] | None, str]]:
    """For each node: its branch, the condition that leads to it, its values, and a remark."""
    pending = [(0, "", "", "all rows")]
    while pending:
        at, branch, indent, condition = pending.pop()
        content, gain, cover = nodes[at]
        is_leaf = isinstance(content, list)
        figures = {"cover": cover} if is_leaf else {"cover": cover, "gain": gain}
        remark = ", ".join(f"{key} {_figure(x)}" for key, x in figures.items() if not math.isnan(x))
        if not is_leaf and (left := content[3]) + 1 < len(nodes):
            to_left, to_right = _conditions(schema, *content[:3])
            pending.append((left + 1, indent + "└─ ", indent + "   ", to_right))
            pending.append((left, indent + "├─ ", indent + "│  ", to_left))
        elif not is_leaf:
            condition += " …"
        yield branch, condition, content if is_leaf else None, remark


def tree(forest: Forest, index: int, max_nodes: int) -> Report:
    round_, output, leaves, depth = forest._native.outline(index)
    details = [f"round {round_}", plural(leaves, "leaf", "leaves"), f"depth {depth}"]
    if output is not None and forest.num_outputs > 1:
        details.insert(1, f"output {output}")
    plain, marked = [], []
    nodes = forest._native.nodes(index, min(max_nodes, 2 * leaves))
    for branch, condition, values, remark in _lines(forest._schema, nodes):
        line, markup = branch + condition, html.faint(branch) + escape(condition, 300)
        if values is not None:
            shown = _some([f"{value:+.4g}" for value in values])
            color = html.GREY if values[1:] else html.BLUE if values[0] < 0 else html.ORANGE
            line, markup = f"{line} → {shown}", f"{markup} → {html.badge(shown, color)}"
        plain.append(f"{line}  ({remark})" if remark else line)
        marked.append(f"{markup}  {html.faint(remark)}")
    if hidden := 2 * leaves - 1 - len(plain):
        plain.append(f"… {plural(hidden, 'more node')}; max_nodes= shows them")
        marked.append(html.faint(plain[-1]))
    card = html.card(f"Tree {index}", details, html.preformatted("\n".join(marked)))
    return Report("\n".join([f"Tree {index}: {', '.join(details)}", *plain]), card)
