from tests import offline


def test_every_learner_on_devices_and_hosts():
    assert "skipped" not in offline.run_tests("tests/offline_hosts.py", timeout=1800)
