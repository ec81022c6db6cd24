import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def no_hub(monkeypatch):
    """The model hub is out of reach, and its cache is empty."""

    def refuse(*_, **__):
        raise OSError("no network")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse)
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_, **__: None)


@pytest.fixture
def no_health_probes(monkeypatch):
    """For tests that compare all that a model was sent with what an attack asked."""
    monkeypatch.setattr("feint.service.health.HealthMonitor.check", lambda *_, **__: False)
