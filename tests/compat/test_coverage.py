import coverage_page
import pytest


def test_the_page_is_current():
    assert coverage_page.PAGE.read_text() == coverage_page.render(), "run `make coverage`"


@pytest.mark.parametrize(
    ("namespace", "least"),
    [("jax.numpy", 0.95), ("jax.nn", 0.95), ("jax.random", 0.95), ("jax.lax", 0.85)],
)
def test_the_main_namespaces_are_nearly_whole(namespace, least):
    assert coverage_page.share(namespace) >= least
