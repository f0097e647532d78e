"""A session that no worker has taken, on the page."""

from anyio.from_thread import start_blocking_portal
from playwright.sync_api import expect

from open_scaffold import open_runtime
from tests.server.hosts import in_thread, over_http
from tests.server.inspector.driving import visit
from tests.support.flows import blog


def test_a_misspelt_workflow_is_shown_with_the_nearest_name(page, tmp_path):
    async def queue():
        async with open_runtime(tmp_path / "s.db") as runtime:
            await runtime.sessions.start("blgo", session_id="a", priority=5)

    with start_blocking_portal() as portal:
        portal.call(queue)
    with in_thread(tmp_path / "s.db", [blog]) as url, over_http(url) as http:
        visit(page, http, "sessions/a")
        expect(page.locator(".notice")).to_contain_text(
            "No worker has taken this workflow yet. Did you mean blog? This"
        )
        expect(page.locator(".facts")).to_contain_text("Priority5")
