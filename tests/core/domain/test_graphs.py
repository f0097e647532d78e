from open_scaffold import graph, phase, workflow
from tests.support.flows import blog


def test_a_routing_function_leads_to_the_phases_that_it_names():
    assert graph(blog).to_mermaid().splitlines() == [
        "flowchart TD",
        '    start((" ")) --> p0',
        '    p0["write<br>agent writer"]',
        '    p1["review<br>asks: approval"]',
        '    p2(["done"])',
        "    p0 --> p1",
        "    p1 -.-> p0",
        "    p1 -.-> p2",
    ]


def test_a_route_from_the_state_may_lead_anywhere_and_names_stay_text():
    phases = {'a"]<b>': phase(next=lambda state: state["to"], until=bool), "end": phase.terminal()}
    drawn = graph(workflow("w", initial_state={}, phases=phases))
    assert [(edge.kind, edge.target) for edge in drawn.edges] == [
        ("repeat", 'a"]<b>'),
        ("next", 'a"]<b>'),
        ("next", "end"),
    ]
    assert '["a#34;#93;#60;b#62;"]' in drawn.to_mermaid()
