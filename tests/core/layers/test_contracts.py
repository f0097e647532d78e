import pytest

from open_scaffold.layers.bus import EventBusLive
from open_scaffold.layers.database import open_database
from open_scaffold.layers.memory import InMemoryEventStore
from open_scaffold.layers.sql import EventStoreLive
from open_scaffold_testing.bus_contract import EventBusContract
from open_scaffold_testing.store_contract import EventStoreContract
from tests.support.postgres import shared_server


class TestBus(EventBusContract):
    @pytest.fixture
    def bus(self):
        return EventBusLive()

    def test_a_listener_that_raises_is_logged(self, bus, caplog):
        bus.subscribe("a", lambda session_id, events: events[0])
        bus.publish("a", [])
        assert "IndexError" in caplog.text


class TestInMemory(EventStoreContract):
    @pytest.fixture
    def store(self):
        return InMemoryEventStore()


class TestSqliteFile(EventStoreContract):
    @pytest.fixture
    async def store(self, tmp_path):
        async with open_database(tmp_path / "a.db") as database:
            yield EventStoreLive(database)

    @pytest.fixture
    async def peer(self, tmp_path):
        async with open_database(tmp_path / "a.db") as database:
            yield EventStoreLive(database)


class TestSqliteInMemory(EventStoreContract):
    test_watch_reports_what_a_peer_does = None  # no other process can reach it

    @pytest.fixture
    async def store(self):
        async with open_database(":memory:") as database:
            yield EventStoreLive(database)


class TestPostgres(EventStoreContract):
    @pytest.fixture
    def address(self):
        with shared_server().database() as address:
            yield address

    @pytest.fixture
    async def store(self, address):
        async with open_database(address) as database:
            yield EventStoreLive(database)

    @pytest.fixture
    async def peer(self, address):
        async with open_database(address) as database:
            yield EventStoreLive(database)
