import os

import pytest
from dask_support import Program


@pytest.fixture(autouse=True)
def no_inherited_key(monkeypatch):
    for name in "SELVEDGE_KEY", "SELVEDGE_KEY_FILE":
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(params=["shm", "tcp"])
def transport(request, monkeypatch):
    monkeypatch.setenv("SELVEDGE_TRANSPORTS", "shm,tcp" if request.param == "shm" else "tcp")
    return request.param


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Starts programs, and ends those that are left."""
    monkeypatch.setenv("DASK_TEMPORARY_DIRECTORY", os.fspath(tmp_path))
    programs = []

    def start(*arguments, **options):
        programs.append(Program(*arguments, **options))
        return programs[-1]

    yield start
    for program in programs:
        program.end()
