"""Which class a value of no declared type comes back as, and what storing a class does to it."""

import gc
import subprocess
import sys
import weakref
import zlib
from dataclasses import dataclass, field, make_dataclass
from enum import Enum

import attrs
import msgspec
import pydantic
import pytest

from open_scaffold import StateError, produce
from open_scaffold.domain.state import freeze, known_types, pack, unpack


def twin():
    @dataclass(slots=True)
    class Twin:
        n: int

    return Twin


def elsewhere(shape):
    """The shape as another process would have stored it."""
    return shape.partition("+")[0] + "+0"


def test_classes_made_in_a_loop_each_come_back_as_themselves():
    values = [twin()(n) for n in range(3)]
    assert unpack(*pack(values, ()), ()) == values


def test_twins_from_another_process_need_a_declaration():
    first, second = twin(), twin()
    data, shape = pack(first(1), ())
    with pytest.raises(StateError, match=r"2 loaded classes could be that one.*`output=`"):
        unpack(data, elsewhere(shape), ())
    assert unpack(data, elsewhere(shape), known_types(second)) == second(1)


def test_a_local_class_is_found_beside_its_stand_ins():
    @dataclass(slots=True)
    class Lonely:
        n: int

    state, _ = produce(Lonely(0), lambda draft: setattr(draft, "n", 1))
    data, shape = pack(state, ())
    assert type(unpack(data, elsewhere(shape), ())) is Lonely


def test_a_namesake_from_another_module_is_never_taken():
    @dataclass
    class Plan:
        n: int

    data, shape = pack(Plan(1), ())
    with pytest.raises(StateError, match="no such class is loaded"):
        unpack(data, shape.replace(__name__, "trips"), ())


@pytest.mark.parametrize("shape", ["@os.system", "@os:system#0", "@subprocess:Popen#0", "@this:s#0", "@:#+", "@"])
def test_a_shape_names_only_records_and_imports_nothing(shape):
    with pytest.raises(StateError, match="no such class is loaded"):
        unpack("ls", shape, ())
    assert "this" not in sys.modules


def test_a_namesake_that_is_declared_later_changes_nothing():
    trip, bill = make_dataclass("Fare", [("n", int)]), make_dataclass("Fare", [("n", int)])
    trip.__module__, bill.__module__ = "trips", "billing"
    stored = pack(trip(1), known_types(trip))
    assert unpack(*stored, known_types(bill, trip)) == unpack(*stored, known_types(bill)) == trip(1)


def test_the_bare_names_of_format_1_still_load():
    trip, bill = make_dataclass("Bare", [("name", str)]), make_dataclass("Bare", [("price", int, 0)])
    red, up = Enum("Bare", {"RED": "red"}), Enum("Bare", {"UP": "up"})
    for known in ((), known_types(bill), known_types(bill, trip)):
        assert unpack({"name": "a"}, "@Bare", known) == trip("a")
        assert unpack({"price": 1}, f"@Bare#{zlib.crc32(b'Bare price'):08x}", known) == bill(1)
    assert [unpack(data, "@Bare", ()) for data in ("red", "up")] == [red.RED, up.UP]


FLOW = """
import asyncio, sys
from open_scaffold import *
{top}

def work(state):
    print("effect")
    return {made}

def keep(ticket, draft):
    draft["kept"] = [type(ticket).__name__, ticket.n / int(sys.argv[1])]

flow = workflow("w", initial_state={{}}, phases={{
    "a": phase(run=step("s", run=work, update=keep), next="end"), "end": phase.terminal()}})

async def main(first):
    async with open_runtime("log.db") as runtime:
        try:
            result = await (run(flow, runtime=runtime, session_id="s") if first else resume(flow, "s", runtime=runtime))
            print(result.state["kept"])
        except ScaffoldError as error:
            print(error)

if __name__ == "__main__":
    asyncio.run(main(True))
"""
TICKET = "import dataclasses\n@dataclasses.dataclass\nclass Ticket:\n    n: int\n"


def python(folder, *arguments):
    return subprocess.run(
        [sys.executable, "-B", *arguments], cwd=folder, capture_output=True, text=True, check=True
    ).stdout


def resumed(folder):
    return python(folder, "-c", "import asyncio, flow; asyncio.run(flow.main(False))", "1")


def test_a_class_of_a_script_is_found_once_the_script_is_imported(tmp_path):
    (tmp_path / "flow.py").write_text(FLOW.format(top=TICKET, made="globals()['Ticket'](2)"))
    assert "effect" in python(tmp_path, "flow.py", "0")
    assert resumed(tmp_path) == "['Ticket', 2.0]\n"


def test_a_class_that_is_not_loaded_names_the_fix_and_the_step_does_not_run_again(tmp_path):
    (tmp_path / "desk.py").write_text(TICKET)
    (tmp_path / "flow.py").write_text(FLOW.format(top="", made="__import__('desk').Ticket(2)"))
    assert "effect" in python(tmp_path, "flow.py", "0")
    refusal = resumed(tmp_path)
    assert "desk.Ticket, and no such class is loaded. Import it" in refusal
    assert "effect" not in refusal
    (tmp_path / "flow.py").write_text(FLOW.format(top="import desk", made="desk.Ticket(2)"))
    assert resumed(tmp_path) == "['Ticket', 2.0]\n"


@pytest.mark.parametrize(
    ("base", "decorate"),
    [(object, dataclass), (object, attrs.define), (msgspec.Struct, None), (pydantic.BaseModel, None)],
)
def test_init_subclass_does_not_run_for_a_stand_in(base, decorate):
    class State(base):
        n: int = 0

        def __init_subclass__(cls, *, required):
            raise AssertionError

    cls = decorate(State) if decorate else State
    state, _ = produce(cls(), lambda draft: setattr(draft, "n", 1))
    assert state == cls(n=1)


def test_classes_made_in_a_loop_are_freed():
    def use():
        part = make_dataclass("Part", [("n", int, 0)], frozen=True)
        cls = make_dataclass("State", [("parts", list[part], field(default_factory=lambda: [part()]))])
        state, _ = produce(freeze(cls()), lambda draft: setattr(draft.parts[0], "n", 1))
        assert unpack(*pack(state, ()), ()) == cls([part(1)])
        return weakref.ref(cls), weakref.ref(part)

    first = use()
    for _ in range(300):
        use()
    while gc.collect():
        pass
    assert [reference() for reference in first] == [None, None]
