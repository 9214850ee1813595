"""When two labels, which different sources may have spelled differently, are one."""

import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

from ferrax._src.io.tables.schema import Labels

_ANSWERS = (("no", "yes"), ("false", "true"), ("n", "y"), ("f", "t"))
_TRUTHS = {word: bool(truth) for pair in _ANSWERS for truth, word in enumerate(pair)}
# More labels than this are names or prose, in which case matters.
_MOST_CHECKED = 1000


class LabelError(ValueError):
    """Is about one label, whose line a text file can give."""

    def __init__(self, message: str, label: Any = None) -> None:
        super().__init__(message)
        self.label = label


def truth(label: Any) -> bool | None:
    """What a label such as "Yes" says."""
    if isinstance(label, str):
        return _TRUTHS.get(label.lower())
    return label if isinstance(label, bool) else None


def are_answers(labels: Sequence[Any] | set[Any]) -> bool:
    """Whether these are yes and no. A letter such as F counts only beside its opposite."""
    if not labels or any(truth(label) is None for label in labels):
        return False
    words = {str(label).lower() for label in labels}
    return all(words.issuperset(pair) or words.isdisjoint(pair) for pair in _ANSWERS[2:])


def both_answers(labels: Iterable[Any]) -> Labels:
    """No and yes, spelled as the first of these answers is."""
    first = min(map(str, labels))
    pair = next(pair for pair in _ANSWERS if first.lower() in pair)
    case = str.upper if first.isupper() else str.lower if first.islower() else str.title
    return tuple(map(case, pair))


def composed(text: str) -> str:
    """With one way of storing each accent, and plain spaces for those that do not break."""
    return unicodedata.normalize("NFC", text).replace("\xa0", " ")


def spelling(label: Any) -> str:
    """What the label 150 has in common with "150" and 150.0, and not with "0150"."""
    written = composed(str(label))
    whole = written.removesuffix(".0")
    return whole if whole.removeprefix("-").isdecimal() else written


def codes_among(labels: Iterable[Any], known: Sequence[Any]) -> list[int | None]:
    """The position of each label among the known ones, or None."""
    exact = {label: code for code, label in enumerate(known)}
    found = [(label, exact.get(label)) for label in labels]
    if all(code is not None for _, code in found):
        return [code for _, code in found]
    spelled = {spelling(label): code for code, label in enumerate(known)}
    answers = [(truth(label), code) for code, label in enumerate(known)]
    answers = [(said, code) for said, code in answers if said is not None]

    def near(label: Any) -> int | None:
        alike = [code for said, code in answers if said == truth(label)]
        # One letter may be anything.
        is_answer = len(alike) == 1 and (len(str(label)) > 1 or are_answers(known))
        return spelled.get(spelling(label), alike[0] if is_answer else None)

    return [near(label) if code is None else code for label, code in found]


def folded(label: Any) -> Any:
    """In lower case, and without a final period."""
    if not isinstance(label, str):
        return label
    return unicodedata.normalize("NFKC", label).lower().rstrip(".") or label


def check_spellings(labels: Labels, key: Any) -> None:
    """Refuses labels that are probably one label typed in two ways."""
    seen: dict[str, Any] = {}
    for label in map(str, labels if len(labels) <= _MOST_CHECKED else ()):
        # Nobody types mW for MW.
        is_plain = label in (label.lower(), label.upper(), label.title(), label.capitalize())
        plain = folded(label)
        if is_plain and len(plain) > 1 and (twin := seen.setdefault(plain, label)) != label:
            raise LabelError(
                f"column {key!r} has both {twin!r} and {label!r}.\nFix: pass fold_labels=True if "
                f'they are one category, or feature_types={{{key!r}: "c"}} if they are two.',
                label,
            )
