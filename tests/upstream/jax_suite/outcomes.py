"""Each test gets one outcome, from the first thing that went wrong in it."""

import re

from jax_suite.placeholders import Absent

FAILURES = (
    "value",  # a comparison of values failed
    "type",  # a comparison of dtypes, shapes or weakness failed
    "accepts",  # the test expects an exception, and ferrax raised none
    "strict",  # ferrax's own code broke the strict promotion that the tests set
    "missing",  # a public name, dtype, argument or option that ferrax lacks or refuses
    "error",  # any other exception or failed assertion, or an exception of another class
    "crash",  # a signal, a Rust panic, or over the time limit
)
# The share is that of passes among passes and failures, so these do not count.
UNCOUNTED = (
    "wording",  # it passed, but for the words of an error, or a warning that was not given
    "internal",  # it needs JAX's internals, or reads the text of a jaxpr, of HLO or of a log
    "skip",  # it skipped itself
)
OUTCOMES = ("pass", *FAILURES, *UNCOUNTED)

# Of an error's message.
LACKS = re.compile(
    r"arrays hold bools|does not support|supports only|does not have jax|has no attribute"
    r"|unexpected keyword argument|Unrecognized config option|<absent jax\.(?!_src)|threefry2x32"
)
INTERNALS = re.compile(
    r"'(args|eqns|jaxpr|consts|invars|outvars|effects|_\w+)'|<absent jax\._src|Placeholder"
)
NUMBERS = re.compile(r"Not equal to tol|Arrays are not|Mismatched el|location mismatch")
# Of the line that failed.
TEXT = re.compile(
    r"jaxpr|as_text|hlo|\bstr\(|repr\(|Regex|_str\b|\.output\b|, msg\)| in s$|cur_depth|__doc__",
    re.I,
)
TYPES = re.compile(r"dtype|\.shape|shapes|weak|aval", re.I)


def outcome_of(error, frames):
    text = str(error)
    if isinstance(error, Absent):
        return "missing" if error.is_public else "internal"
    if type(error).__name__ == "PanicException":
        return "crash"
    if isinstance(error, AssertionError):
        return outcome_of_assertion(text, frames)
    if INTERNALS.search(text):
        return "internal"
    if isinstance(error, NotImplementedError | ImportError) or LACKS.search(text):
        return "missing"
    return "error"


def outcome_of_assertion(text, frames):
    if "not raised" in text:
        return "accepts"
    functions = {frame.name for frame in frames}
    if functions & {"assertDtypesMatch", "_assert_dtypes_match"}:
        return "type"
    last = [x for x in frames if "unittest" not in x.filename and "absl" not in x.filename][-1]
    if "numpy/testing" in last.filename:
        return "type" if re.search(r"\((shapes|dtypes) .* mismatch\)", text) else "value"
    line = last.line or ""
    reads_text = "assertMultiLineStrippedEqual" in functions or TEXT.search(line)
    if reads_text or "not found in 'program(" in text:
        return "internal"
    if TYPES.search(line):
        return "type"
    is_statistical = re.search(r"Kolmogorov|ChiSquared|Collisions", " ".join(functions))
    return "value" if is_statistical or NUMBERS.search(text) or "assertLess" in line else "error"
