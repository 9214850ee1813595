"""Choosing the order in which `einsum` multiplies its operands. It knows only labels and sizes."""

import functools
import itertools
import math
from collections.abc import Hashable, Mapping, Sequence

Labels = frozenset[Hashable]
Path = list[tuple[int, ...]]
"""Each step removes the operands at its positions from the list, and appends their product."""

# The exact search visits 3 ** n pairs of subsets.
_MOST_FOR_EXACT = 7


def volume(labels: Labels, sizes: Mapping[Hashable, int]) -> int:
    return math.prod(sizes[label] for label in labels)


def surviving(used: Sequence[Labels], others: Sequence[Labels], output: Labels) -> Labels:
    """The labels of a product that the output or a later step still needs."""
    return frozenset().union(*used) & output.union(*others)


def _exact(terms: list[Labels], output: Labels, sizes: Mapping[Hashable, int]) -> Path:
    """The order with the fewest multiplications."""

    @functools.cache
    def labels(group: tuple[int, ...]) -> Labels:
        others = [term for number, term in enumerate(terms) if number not in group]
        return surviving([terms[number] for number in group], others, output)

    @functools.cache
    def best(group: tuple[int, ...]) -> tuple[int, list[tuple[tuple[int, ...], ...]]]:
        options = []
        for count in range(1, len(group)):
            for right in itertools.combinations(group[1:], count):
                left = tuple(number for number in group if number not in right)
                cost = best(left)[0] + best(right)[0] + volume(labels(left) | labels(right), sizes)
                options.append((cost, [*best(left)[1], *best(right)[1], (left, right)]))
        return min(options, key=lambda option: option[0], default=(0, []))

    groups: list[tuple[int, ...]] = [(number,) for number in range(len(terms))]
    path = []
    for pair in best(tuple(range(len(terms))))[1]:
        path.append(tuple(sorted(map(groups.index, pair))))
        groups = [group for group in groups if group not in pair] + [tuple(sorted(sum(pair, ())))]
    return path


def _greedy(terms: list[Labels], output: Labels, sizes: Mapping[Hashable, int]) -> Path:
    """At each step the pair that shares a label and shrinks the operands most."""

    def others(pair: tuple[int, ...]) -> list[Labels]:
        return [term for number, term in enumerate(terms) if number not in pair]

    def product(pair: tuple[int, ...]) -> Labels:
        return surviving([terms[number] for number in pair], others(pair), output)

    def growth(pair: tuple[int, ...]) -> tuple[int, int]:
        a, b = (terms[number] for number in pair)
        gain = volume(product(pair), sizes) - volume(a, sizes) - volume(b, sizes)
        return gain, volume(a | b, sizes)

    path: Path = []
    while len(terms) > 1:
        pairs = list(itertools.combinations(range(len(terms)), 2))
        path.append(min([(i, j) for i, j in pairs if terms[i] & terms[j]] or pairs, key=growth))
        terms = [*others(path[-1]), product(path[-1])]
    return path


def find_path(
    terms: list[Labels], output: Labels, sizes: Mapping[Hashable, int], strategy: str | bool
) -> Path:
    if len(terms) <= 2 or strategy is False:
        return [tuple(range(len(terms)))]
    is_exact = strategy != "greedy" and len(terms) <= _MOST_FOR_EXACT
    return (_exact if is_exact else _greedy)(terms, output, sizes)
