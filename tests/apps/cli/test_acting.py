"""Checks, summaries, fallbacks and sub-agents, as the commands show them."""


def test_only_the_text_that_stood_is_shown_with_the_model_that_gave_it(scaffold):
    ran = scaffold("run", "tests.server.acting", "--session-id", "v")
    for told in (ran.out, scaffold("replay", "v", "--speed", "0").out):
        assert [line.strip() for line in told.splitlines() if "│" in line] == ["│ Sail at noon."]
        assert '⚙ scout(input="When is high tide?")  → At noon. · 220 tokens' in told
        assert "1 message summed up by fake:brief" in told
        assert "fake:first failed, so the next model takes the turn: The line dropped." in told
        assert told.index("rejected: Do not guess.") < told.index("check  passed") < told.index("lead  by fake:second")
        assert "Perhaps" not in told and "Half a" not in told and "key=" not in told
    assert "✓ sub-agent scout" in scaffold("show", "v").out
