"""Tests that open sockets or call TFDS run where they can reach no other machine."""

import pytest

from tests import offline


@pytest.mark.parametrize("file", sorted(x.name for x in (offline.ROOT / "tests").glob("offline_*")))
def test_in_a_network_namespace(file):
    assert " passed" in offline.run_tests(f"tests/{file}")
