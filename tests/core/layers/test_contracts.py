import pytest

from open_scaffold.layers.bus import EventBusLive
from open_scaffold.layers.database import open_database
from open_scaffold.layers.memory import InMemoryEventStore
from open_scaffold.layers.sql import EventStoreLive
from open_scaffold_testing.bus_contract import EventBusContract
from open_scaffold_testing.store_contract import EventStoreContract
from tests.core.layers.addresses import fresh_address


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


def only_on(backend):
    """Every driver meets the event loop in the same code, which the SQLite file tests on both."""
    return pytest.fixture(lambda self: backend, name="anyio_backend")


class OnADatabase(EventStoreContract):
    @pytest.fixture
    def address(self, tmp_path):
        with fresh_address(self.kind, tmp_path) as address:
            yield address

    @pytest.fixture
    async def store(self, address):
        async with open_database(address) as database:
            yield EventStoreLive(database)

    @pytest.fixture
    async def peer(self, address):
        async with open_database(address) as database:
            yield EventStoreLive(database)


class TestSqliteFile(OnADatabase):
    kind = "file"


class TestPostgres(OnADatabase):
    kind = "postgres"
    anyio_backend = only_on("asyncio")


class TestLibsqlFile(OnADatabase):
    kind = "libsql+file"
    anyio_backend = only_on("trio")


class TestLibsqlOverHttp(OnADatabase):
    kind = "http"
    anyio_backend = only_on("asyncio")


class TestLibsqlOverWebSocket(OnADatabase):
    kind = "ws"
    anyio_backend = only_on("trio")


class TestSqliteInMemory(EventStoreContract):
    test_watch_reports_what_a_peer_does = None  # no other process can reach it

    @pytest.fixture
    async def store(self):
        async with open_database(":memory:") as database:
            yield EventStoreLive(database)
