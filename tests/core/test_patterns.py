import re
import warnings

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from evolution.core import patterns

ATOMS = [
    *"aAiIkKsß.^$ é",
    *(f"\\{letter}" for letter in "wWdDsSbBAZ1n"),
    *["[^a]", "[a-z]", r"[^\W\d]", r"[\s\S]", r"[^\w\s]", "[^k-t]", r"[\Wa]", "(?<=a)", r"(?<!\w)"],
    *["[[:alpha:]]", "a{e<=1}", "[a--b]", "[a&&b]", "a{,2}", "(?!)", "(?(1)a|s)"],
    *["[]a]", r"[\b]", "[+--]", r"[\w.-]", "a{1, 2}", "#[\n", "(?#[)", r"[\x41-\x5a]", r"(?a:\w\b)", "(?x: #(\n)"],
]
FORMS = ["{}{}", "{}|{}", "({}){}", "(?:{})*{}", "({})+?{}", "(?:{}){{2}}{}", "(?>{}){}", "(?={}){}", "(?i:{}){}"]
PATTERNS = st.recursive(
    st.sampled_from(ATOMS), lambda inner: st.builds(str.format, st.sampled_from(FORMS), inner, inner), max_leaves=5
)
TEXTS = st.text("aAbiIİıkK\u212asSſßé\u0301²٣1_ \x1c\xa0\n:[]{}-&", min_size=1, max_size=8)


@settings(max_examples=400)
@given(st.sampled_from(["", "(?i)", "(?a)", "(?ms)", "(?x)", "(?ai)"]), PATTERNS, st.lists(TEXTS, min_size=4))
def test_a_pattern_means_what_it_means_to_re(flags, pattern, texts):
    pattern = flags + pattern
    with warnings.catch_warnings(action="ignore"):
        assume(patterns.why_invalid(pattern) is None)
        for text in texts:
            assert patterns.replace(pattern, "#", text, seconds=60) == re.sub(pattern, "#", text)
            ours, theirs = patterns.search(pattern, text), re.search(pattern, text)
            assert (ours and ours.span()) == (theirs and theirs.span())


@pytest.mark.parametrize(
    ("pattern", "text"),
    [(r"\w+", "x² cafe\u0301"), ("a{e<=1}", "b a{e<=1}"), (r"\s", "\x1c"), ("(?i)i", "ı"), (r"(?P<n>a)(b)?", "a")],
)
def test_where_the_libraries_differ_re_decides(pattern, text):
    ours, theirs = patterns.search(pattern, text), re.search(pattern, text)
    assert (ours.span(), ours.groups()) == (theirs.span(), theirs.groups())


@pytest.mark.parametrize(
    ("pattern", "seconds"), [("(a|aa)+$", 0.01), ("a", 0), ("a", -1), ("((a{1000}){1000}){1000}", 60)]
)
def test_a_pattern_that_would_not_end_is_stopped(pattern, seconds):
    with pytest.raises(patterns.TooSlow):
        patterns.replace(pattern, "", "a" * 100 + "!", seconds=seconds)


@pytest.mark.parametrize("pattern", [r"\p{L}", "(", "a{99999999999999999999}"])
def test_what_re_refuses_is_refused(pattern):
    assert patterns.why_invalid(pattern)
