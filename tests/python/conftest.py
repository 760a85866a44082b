import os
import warnings
from collections.abc import Generator
from typing import TypeVar

import pytest
import serving

Report = TypeVar("Report", pytest.TestReport, pytest.CollectReport)

collect_ignore = ["comfyui_pack"]  # it needs PyTorch, so scripts/test-comfyui runs it


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport() -> Generator[None, pytest.TestReport, pytest.TestReport]:
    return forbid_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report() -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    return forbid_skip((yield))


def forbid_skip(report: Report) -> Report:
    if report.skipped and os.environ.get("DITFUSE_TEST_NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"DITFUSE_TEST_NO_SKIPS forbids this skip: {report.longrepr}"
    return report


@pytest.fixture(scope="session", autouse=True)
def cold_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DITFUSE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def kernels_must_build():
    """A kernel that fails to build only warns, and the interpreter would then pass its test."""
    with warnings.catch_warnings():
        warnings.filterwarnings("error", message="ditfuse:")
        warnings.filterwarnings("ignore", message="ditfuse:.* a test model that stops")
        yield


@pytest.fixture(params=["off", "on"])
def fusion(request):
    return request.param


@pytest.fixture(scope="session")
def served_models(tmp_path_factory):
    """Random weights, in a folder whose name no answer of the server may show."""
    folder = tmp_path_factory.mktemp("served") / "secret place" / "models"
    folder.parent.mkdir()
    serving.ditfuse("synth", "--part", "all", "-o", folder, check=True)
    return folder
