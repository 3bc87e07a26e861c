import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support import localai, models, servers

os.environ.update(
    AWS_EC2_METADATA_DISABLED="true", HF_HUB_DISABLE_TELEMETRY="1", TRANSFORMERS_NO_ADVISORY_WARNINGS="1"
)

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """With CHATPLATE_NO_SKIPS set, a missing server or corpus is a failure."""
    report = yield
    if report.skipped and os.environ.get("CHATPLATE_NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"CHATPLATE_NO_SKIPS is set, but this test skipped: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def ollama(tmp_path_factory):
    with servers.ollama(tmp_path_factory.mktemp("ollama")) as server:
        yield server


@pytest.fixture(scope="session")
def smollm2_folder():
    return models.smollm2_folder()


@pytest.fixture(scope="session")
def smollm2_gguf(smollm2_folder, tmp_path_factory):
    return models.gguf_from_folder(smollm2_folder, tmp_path_factory.mktemp("smollm2") / "smollm2.gguf")


@pytest.fixture(scope="session")
def go(tmp_path_factory):
    with localai.go(tmp_path_factory.mktemp("go")) as runner:
        yield runner
