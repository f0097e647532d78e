import os
import sqlite3
from contextlib import closing

import diskcache
import pytest

from open_scaffold import FormatError, InvalidInput, StoreError
from open_scaffold_pilot import Score, open_project
from open_scaffold_pilot.knowledge.cache import Cache
from open_scaffold_pilot.knowledge.dependencies import declared
from open_scaffold_pilot.knowledge.failures import failures_in
from open_scaffold_pilot.stores import Stores
from tests.support.repositories import make_repository


async def test_symbols_are_found_in_three_languages_and_odd_files_are_skipped(repo):
    repo.write(
        {
            "a.js": "export class Cart {\n  total(tax) {}\n}\nconst { sum } = require('./b')\n",
            "b.ts": "export interface Order {}\nexport const sum = (a: number): number => a\n",
            "c.tsx": "export default function Page() { return <p /> }\n",
            "bom.py": "async def fetch(\r\n    url,\r\n): ...\r\n".encode("utf-8-sig"),
            "deep.py": "x = " + "[" * 5000 + "]" * 5000,
            "binary.py": b"\0\1\2",
            "broken.py": "def (:",
            "huge.js": "var a;" * 200_000,
        }
    )
    os.mkfifo(repo.root / "pipe.py")
    index = await (await open_project(repo.root)).update_index()
    assert [str(found) for name in ("total", "Order", "b.sum", "Page", "fetch") for found in index.find(name)] == [
        "a.js:2: total(tax) (in Cart)",
        "b.ts:1: interface Order",
        "b.ts:2: sum = (a: number): number =>",
        "c.tsx:1: function Page()",
        "bom.py:1: async def fetch( url, )",
    ]
    assert index.skipped.keys() == {"binary.py", "broken.py", "huge.js"}
    assert index.users == {"b.ts": ["a.js"], "calc.py": ["test_calc.py"]}
    assert (index.find("totl"), index.nearest("totl")) == ([], ["total"])


async def test_a_file_with_syntax_that_the_grammar_lacks_is_indexed(repo):
    source = """export type * from './types'
export interface Box<in out T> { value: T }
export interface Get {
  (key: string): void
  <T>(key: T): T
  size(): number
  <T>(key: T, or: T): T
}
export const after = 1
export class Shelf<out T> {
  take(count: number) {}
}
"""
    repo.write({"box.ts": source, "types.ts": "export type Id = 1", "new.py": "class Bag[T = int]:\n  def put(s): ..."})
    index = await (await open_project(repo.root)).update_index()
    names = ("Box", "Get", "after", "Shelf.take", "Bag.put")
    assert [found.symbol.line for name in names for found in index.find(name)] == [2, 3, 9, 11, 2]
    assert index.skipped == {} and index.users["types.ts"] == ["box.ts"]


async def test_impact_follows_reexports_to_the_files_that_use_the_name(tmp_path):
    files = {
        "shop/__init__.py": "from .money import price as cost\nfrom .stock import *\n",
        "shop/money.py": "def price(): ...",
        "shop/stock/__init__.py": "from .shelf import count\nfrom shop import *",
        "shop/stock/shelf.py": "def count(): ...",
        "by_name.py": "from shop import cost",
        "by_star.py": "def f():\n    from shop import count",
        "whole.py": "import shop",
        "tsconfig.json": '{ // Aliases.\n"compilerOptions": {"paths": {"@ui": ["ui/index.ts"]}}}',
        "ui/index.ts": "export * from './forms'\nexport * from './menu'\nimport { a } from './a'\nexport { a as b }",
        "ui/forms/index.ts": "export { default as Field } from './field'\nexport * from '..'",
        "ui/forms/field.ts": "export default class {}",
        "ui/menu.ts": "export const Menu = 1",
        "ui/a.ts": "export const a = 1",
        "page.ts": "import { Field, b } from '@ui'",
        "all.ts": "import * as ui from './ui'",
        "lib/index.js": "module.exports = { ...require('./pad') }",
        "lib/pad.js": "exports.pad = 1",
        "main.js": "const { pad } = require('./lib')",
    }
    users = (await (await open_project(make_repository(tmp_path, files).root)).update_index()).users
    outside = {path: [each for each in users[path] if "/" not in each] for path in users}
    assert outside["shop/money.py"] == ["by_name.py", "whole.py"]
    assert outside["shop/stock/shelf.py"] == ["by_star.py", "whole.py"]
    assert outside["ui/forms/field.ts"] == outside["ui/a.ts"] == ["all.ts", "page.ts"]
    assert (outside["ui/menu.ts"], outside["lib/pad.js"]) == (["all.ts"], ["main.js"])


async def test_only_a_changed_file_is_parsed_again(repo):
    project = await open_project(repo.root)
    assert (await project.update_index()).parsed == ["calc.py", "test_calc.py"]
    stamp = (repo.root / "calc.py").stat()
    repo.write({"calc.py": repo.read("calc.py").replace("half", "part")})
    os.utime(repo.root / "calc.py", ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    (repo.root / "test_calc.py").touch()
    index = await project.update_index()
    assert index.parsed == ["calc.py"] and index.find("part") and not index.find("half")
    (repo.root / "calc.py").unlink()
    index = await project.update_index()
    assert index.parsed == [] and not index.find("part")


async def test_a_first_look_parses_the_files_closest_to_the_topic_and_leaves_the_rest_for_later(repo):
    repo.write({f"app/filler_{n}.py": "" for n in range(300)} | {"zone.py": "def parse_date(text): ..."})
    project = await open_project(repo.root)
    first = await project.update_index("Dates are wrong")
    assert len(first.parsed) == 250 and first.find("parse_date")
    assert len((await project.update_index()).parsed) == 53


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pyproject.toml", '[project.optional-dependencies]\nx = ["Dates_Lib[a]>=1"]\n[tool.x]\npackages = ["src"]'),
        ("pyproject.toml", '[tool.poetry.dependencies]\ndates-lib = {version = "1"}'),
        ("Pipfile", '[dev-packages]\ndates-lib = "*"'),
        ("requirements/dev.txt", "\ufeff# tools\r\n-r base.txt\r\ndates.lib==1\r\n"),
        ("setup.cfg", "[options]\ninstall_requires =\n    dates-lib>=1\n"),
        ("setup.py", "setup(name='x', install_requires=['dates-lib[a]'])"),
        ("web/package.json", '{"name": "x", "devDependencies": {"dates-lib": "1"}}'),
    ],
)
def test_declared_dependencies_are_read(name, text):
    assert declared([name], lambda _: text.encode()) == {"dates-lib"}


async def test_a_briefing_has_the_most_relevant_within_its_budget(repo):
    repo.write({f"app/filler_{n}.py": f"def unrelated_thing_{n}(): ...\n" for n in range(150)})
    repo.write({"app/zone.py": "def parse_date(text): ...\n", "requirements.txt": "arrow>=1\n"})
    project = await open_project(repo.root)
    text = await project.briefing("Dates are parsed wrongly", 300)
    assert 900 < len(text) <= 1200
    assert "## Symbols\n- app/zone.py:1: def parse_date(text)" in text
    for known in ("dependencies: arrow", "function names: snake_case", "test command: python -m unittest"):
        assert known in text
    await project.briefing("Anything else", 300)
    assert project.cache.statistics()["hits"] == 1


def test_an_error_keeps_its_fingerprint_when_numbers_and_places_change(tmp_path):
    def found(output):
        return failures_in([Score("Check", 0, "", output)], tmp_path)

    one = found(f'Traceback:\n  File "{tmp_path}/a.py", line 3, in f\n    x()\nKeyError: 7 at 0x1f in /tmp/one')
    two = found("E       KeyError: 812 at 0x2e in /tmp/two\n\nsrc/b.py:9: KeyError\nFAILED t.py::t - KeyError: 8...")
    assert one.keys() == two.keys() != found("KeyError: 'name'").keys()
    assert [each.place for each in (*one.values(), *two.values())] == ["a.py:3", "src/b.py:9"]
    assert [each[1:] for each in found("building\nit went wrong\n").values()] == [("it went wrong", "Check")]


def test_the_cache_has_namespaces_tags_and_expiry_and_reads_no_pickle(tmp_path):
    cache = Cache(tmp_path)
    cache.set("a", "key", {"n": [1]}, tag="git")
    cache.set("b", "key", 2)
    cache.set("c", "key", 3, expire=-1)
    assert [cache.get(namespace, "key") for namespace in "abc"] == [{"n": [1]}, 2, None]
    cache.drop("git")
    assert [cache.get(namespace, "key") for namespace in "ab"] == [None, 2]
    assert (cache.statistics()["hits"], cache.statistics()["misses"]) == (3, 2)
    with closing(sqlite3.connect(tmp_path / "cache.db")) as db, db:
        db.execute("UPDATE Cache SET mode = ?", [diskcache.core.MODE_PICKLE])
    assert cache.get("b", "key") is None


def put(db, name):
    db.execute("INSERT INTO errors VALUES (?, '')", [name])
    db.execute("INSERT INTO contents VALUES (?, '')", [name])


def held(stores):
    with stores.reading() as db:
        return [name for (name,) in db.execute("SELECT fingerprint FROM errors UNION ALL SELECT digest FROM contents")]


def test_a_transaction_spans_both_stores_and_so_does_a_backup(tmp_path):
    stores = Stores(tmp_path / "live")
    with stores.transaction() as db:
        put(db, "kept")
    with pytest.raises(ZeroDivisionError), stores.transaction() as db:
        put(db, "lost")
        raise ZeroDivisionError
    stores.backup(tmp_path / "saved")
    with stores.transaction() as db:
        put(db, "later")
    with pytest.raises(InvalidInput, match="holds a backup already"):
        stores.backup(tmp_path / "saved")
    with pytest.raises(InvalidInput, match="holds no backup"):
        stores.restore(tmp_path)
    (tmp_path / "bad").mkdir()
    for name in ("knowledge.db", "guards.db"):
        (tmp_path / "bad" / name).touch()
    with pytest.raises(InvalidInput, match="holds no backup"):
        stores.restore(tmp_path / "bad")
    assert len(held(stores)) == 4
    stores.restore(tmp_path / "saved")
    assert held(stores) == ["kept", "kept"]


def test_damaged_or_newer_stores_are_named(tmp_path):
    with Stores(tmp_path).transaction() as db:
        db.execute("PRAGMA guards.user_version = 99")
    with pytest.raises(FormatError, match="newer release"):
        Stores(tmp_path)
    (tmp_path / "guards.db").write_text("not a database" * 100)
    with pytest.raises(StoreError, match="restore a backup"):
        Stores(tmp_path)
