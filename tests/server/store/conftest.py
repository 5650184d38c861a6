"""Stores for the tests. Those that use `store` run on SQLite and on a real PostgreSQL."""

import pytest

from strictserve.core.store_settings import StoreSettings
from strictserve.features.batches import runner
from tests.support.light_replica import light_replica
from tests.support.postgres import find_pg_ctl, running_postgres


@pytest.fixture(autouse=True)
def _short_waits(monkeypatch):
    monkeypatch.setattr(runner, "POLL_SECONDS", 0.2)
    monkeypatch.setattr(runner, "RETRY_SECONDS", (0, 0))


@pytest.fixture(scope="session")
def postgres():
    if not find_pg_ctl():
        pytest.skip("needs PostgreSQL's server: see scripts/install-test-tools.sh")
    with running_postgres() as server:
        yield server


@pytest.fixture
def sqlite(tmp_path):
    return StoreSettings(f"sqlite:///{tmp_path}/state/store.db")


@pytest.fixture
def postgresql(postgres):
    return StoreSettings(postgres.new_database())


@pytest.fixture(params=["sqlite", "postgresql"])
def store(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def replica(store):
    with light_replica(store) as replica:
        yield replica
