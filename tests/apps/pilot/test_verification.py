import anyio
import pytest

from open_scaffold_pilot import open_project
from open_scaffold_pilot.guards.verification import verify_edit
from open_scaffold_pilot.overlays import Overlay
from tests.apps.pilot.support import FIX_ADD, Events, Script, edit, fly, goal, holds, task, write
from tests.support.repositories import make_repository

PROJECT = {
    "pyproject.toml": '[project]\ndependencies = ["PyYAML>=6"]\n[dependency-groups]\ndev = ["httpx", "pytest"]\n',
    "package.json": '{"dependencies": {"@acme/ui": "1", "lodash.get": "4"}}',
    "src/shop/__init__.py": "from .money import format_price\n",
    "src/shop/money.py": """import attrs
try:
    RATE, (LOW, HIGH) = 1, (2, 3)
except ValueError:
    pass
def format_price(amount, /, currency="EUR", *, cents: bool):
    pass
@attrs.define
class Coin:
    value: int
class Till:
    def __init__(self, float_, *more): ...
""",
    "src/shop/lazy.py": "from os import *\n",
    "src/shop/cart.py": "from shop.money import gone\ngone(1)\n",
    "web/util.ts": "export function slug(text: string, max?: number) {}\nconst a = 1\nexport { a as one }\n",
    "web/lib/index.js": "export const pad = (text, width) => text\n",
    "settings.json": "{} // with comments",
    ".gitignore": "_version.py\ngenerated/\n",
    "src/shop/_speedups.c": "",
    "src/shop/loops.py": "for LAST in range(3):\n    pass\n",
    "docs/examples/yaml.py": "",
    "tsconfig.base.json": '{"compilerOptions": {"paths": {"@app/*": ["./web/*"], "text": ["./web/util.ts"]}}}',
    "web/tsconfig.json": '\ufeff{\r\n  // Shared.\r\n  "extends": "../tsconfig.base", /* all */\r\n}',
    "old/jsconfig.json": '{"compilerOptions": {"baseUrl": "."}}',
    "old/parts/button.js": "export const press = () => {}\n",
    "site/tsconfig.json": '{"extends": "@acme/settings/tsconfig.json"}',
    "site/package.json": '{"name": "@acme/site", "devDependencies": {"@types/estree": "1", "@types/babel__core": "7"}}',
    "web/typed.js": "export function done(value) {}\n",
    "web/typed.d.ts": "export interface Options {}\nexport function done(value: void): void\n",
}
NEW = "src/shop/new.py"


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    async def opened():
        project = await open_project(make_repository(tmp_path_factory.mktemp("shop"), PROJECT).root)
        return Overlay(project, await project.update_index(), {})

    return anyio.run(opened)


def problems(tree, path, text):
    return " ".join(verdict(tree, path, text).problems)


def verdict(tree, path, text):
    return verify_edit(path, tree, tree.under({path: text.encode()}))


@pytest.mark.parametrize(
    ("path", "text", "message"),
    [
        (NEW, "def f():\nreturn 1\n", "would not parse: expected an indented block"),
        (NEW, "from shop.money import format_prise", "defines no 'format_prise'. Nearest: format_price"),
        (NEW, "from .monye import RATE", "no module '.monye'. Nearest: money"),
        (NEW, "def f():\n    import shop.cartt", "new.py:2: there is no module 'shop.cartt'. Nearest: cart"),
        (NEW, "import requests", "'requests' is neither in the project nor declared"),
        (NEW, "import htpx", "Nearest: httpx"),
        (NEW, "from shop import money\nmoney.formt_price(1)", "Nearest: format_price"),
        (NEW, "from shop import format_price as f\nf(1)", "lacks cents. Its signature is: def format_price(amount, /"),
        (NEW, "import shop.money\nshop.money.format_price(1, 2, 3)", "takes at most 2"),
        (NEW, "from shop import format_price\nformat_price(1, cent=1)", "unknown keyword 'cent'. Nearest: cents"),
        (NEW, "from shop import format_price\nformat_price(1, 2, currency=2, cents=1)", "gives 'currency' twice"),
        (NEW, "from shop.money import Till\nTill()", "lacks float_"),
        (NEW, "def helper(): ...\nhelpr()", "'helpr' is not defined. Nearest: helper"),
        (NEW, "Till(1)", "not defined or imported here. It is at src/shop/money.py:11"),
        ("web/a.ts", "import { slugg } from './util'", "defines no 'slugg'. Nearest: slug"),
        ("web/a.ts", "import { slug } from './utl'", "no file for the import './utl'. Nearest: web/util.ts"),
        ("web/a.ts", "import { slug } from './util.js'\nslug()", "lacks text"),
        ("web/a.ts", "import * as lib from './lib'\nlib.pad(1, 2, 3)", "takes at most 2"),
        ("web/a.ts", "import { slugg } from '@app/util'", "web/util.ts defines no 'slugg'"),
        ("web/a.ts", "import { slug } from 'text'\nslug()", "lacks text"),
        ("web/a.ts", "export type * from './utl'", "no file for the import './utl'"),
        ("web/a.ts", "interface Box<in out T> { value: T }\nfunction f() {", "brackets do not pair up"),
        ("web/tsconfig.json", '{ // Open.\n"a": }', "would not parse"),
        ("package.json", "{} // npm reads no comments", "would not parse"),
        (NEW, "def f(a)\n    return a +", "would not parse"),
        (NEW, "type Pair[T] = tuple[T, T]\nprint((1)", "would not parse"),
        (NEW, "try:\n    import requests\nexcept KeyError:\n    pass", "'requests' is neither"),
        (NEW, "import pytest\ndef f(a): ...\nwith pytest.raises(TypeError):\n    f()\nf()", "new.py:5: the call of f"),
        ("web/a.js", "const x = require('left-pad')", "nor declared in package.json"),
        ("web/a.tsx", "const x = <p>{</p>", "would not parse"),
        ("package.json", "{", "would not parse"),
        ("pyproject.toml", "[project", "would not parse"),
    ],
)
def test_an_edit_that_names_what_is_not_there_is_refused(tree, path, text, message):
    assert message in problems(tree, path, text)


@pytest.mark.parametrize(
    ("path", "text"),
    [
        (NEW, "from __future__ import annotations\nimport os.path, yaml, httpx, attrs\nprint(len('\\d'))"),
        (NEW, "from . import money, format_price\nfrom .money import HIGH, attrs\nmoney.Coin(1, 2, 3)"),
        (NEW, "from shop.lazy import getcwd\nfrom shop.lazy import *\nanything()"),
        (NEW, "from shop import format_price\nformat_price(*[1], **{})\nformat_price(1, cents=True)"),
        (NEW, "from shop import format_price\ndef f(format_price):\n    format_price()"),
        (NEW, "from shop.money import Till\nTill(x for x in ())\nTill(1, 2, 3)"),
        (NEW, "def f(a): ...\ndef f(): ...\nf()"),
        ("src/shop/cart.py", PROJECT["src/shop/cart.py"] + "x = 1\n"),
        ("web/a.ts", "import d, { slug, one } from './util'\nimport fs from 'node:fs'\nslug('a')\nfetch(1)"),
        ("web/a.js", "import { pad } from './lib'\nimport '@acme/ui/x'\nimport get from 'lodash.get'\npad()"),
        ("settings.json", "{} // with more comments"),
        ("tsconfig.build.json", '{\n  // Strict.\n  "include": ["src/**/*",],\n}'),
        ("tsconfig.base.json", '{ /* No aliases. */ "compilerOptions": {} }'),
        ("web/a.ts", "import { slug } from '@app/util'\nimport * as text from 'text'\nslug(text.slug('a'))"),
        ("old/a.js", "import { press } from 'parts/button'"),
        ("web/a.ts", "import type { Node } from 'estree'\nimport type { File } from '@babel/core'"),
        ("web/a.ts", "import { page } from '@acme/site/pages'"),
        ("web/a.ts", "import { type Options, done } from './typed.js'\ndone()"),
        (NEW, "import annotationlib\nfrom _typeshed import StrPath\nreveal_type(1)"),
        (NEW, "import enum\nclass Planet(enum.Enum):\n    def __init__(self, mass, size): ...\nPlanet((1, 2))"),
    ],
)
def test_a_sound_edit_passes(tree, path, text):
    assert verdict(tree, path, text) == ([], [])


TAKES_ONE = "import pytest\ndef f(a): ...\n"
SLUG = "import { slug } from './util'\n"


@pytest.mark.parametrize(
    ("path", "text", "warning"),
    [
        ("web/a.ts", "export type * from './util'", "may not parse"),
        ("web/a.ts", "export interface Box<in out T> { open: '(' }", "may not parse"),
        ("web/a.ts", "interface Get {\n  (a: string): void\n  <T>(a: T): T\n}", "may not parse"),
        ("web/a.js", "// @flow\nfunction f(a: ?string): void {}", "may not parse"),
        ("web/a.json", '{"a": 1} // for a tool that allows this', "not strict JSON"),
        ("tests/fixtures/broken.json", "{", "would not parse"),
        (NEW, TAKES_ONE + "with pytest.raises(TypeError):\n    f()", "lacks a"),
        (NEW, TAKES_ONE + "def test(self):\n    with self.assertRaises(TypeError):\n        f(1, 2)", "at most 1"),
        (NEW, TAKES_ONE + "pytest.raises(TypeError, lambda: f(b=1))", "unknown keyword"),
        (NEW, TAKES_ONE + "@pytest.mark.xfail\ndef test():\n    f()", "lacks a"),
        (NEW, TAKES_ONE + "try:\n    f()\nexcept (KeyError, TypeError):\n    pass", "lacks a"),
        (NEW, TAKES_ONE + "f()  # type: ignore[call-arg]", "lacks a"),
        (NEW, "try:\n    unicode('')\nexcept NameError:\n    pass", "'unicode' is not defined"),
        (NEW, "try:\n    import ujson\nexcept ImportError:\n    import simplejson", "'simplejson' is neither"),
        (NEW, "try:\n    from .fast import add\nexcept ModuleNotFoundError:\n    pass", "no module '.fast'"),
        (NEW, "import contextlib\nwith contextlib.suppress(ImportError):\n    import uvloop", "'uvloop'"),
        (NEW, "import typing\nif typing.TYPE_CHECKING:\n    from pandas import DataFrame", "'pandas'"),
        (NEW, "import sys\nif sys.version_info < (3, 11):\n    import tomli", "'tomli'"),
        (NEW, "import pytest\npytest.importorskip('torch')\nimport torch", "'torch'"),
        (NEW, "from ._version import number", "no module '._version'"),
        (NEW, "from . import _speedups", "defines no '_speedups'"),
        (NEW, "from .loops import LAST", "defines no 'LAST'"),
        (NEW, "from yaml import safe_load", "docs/examples/yaml.py defines no"),
        ("web/a.ts", SLUG + "expect(() => slug()).toThrow()", "lacks text"),
        ("web/a.ts", SLUG + "assert.throws(() => { slug() })", "lacks text"),
        ("web/a.ts", SLUG + "// @ts-expect-error\nslug()", "lacks text"),
        ("web/a.js", "import { pad } from './lib'\npad(1, 2, 3)", "at most 2"),
        ("web/a.js", "try { require('fsevents') } catch {}", "'fsevents'"),
        ("web/a.ts", "import { api } from './generated/client'", "no file for the import"),
        ("web/a.ts", "import icon from '@app/built/icon'", "may be an alias"),
        ("site/a.ts", "import { x } from 'shared/x'", "may be an alias"),
    ],
)
def test_what_may_be_right_passes_with_a_warning(tree, path, text, warning):
    found = verdict(tree, path, text)
    assert found.problems == [] and warning in " ".join(found.warnings)


@pytest.mark.parametrize(
    ("path", "text"),
    [
        (NEW, "type Pair[T] = tuple[T, T]"),
        (NEW, "class Box[T = int]:\n    def get[U](self, other: U) -> T: ..."),
        (NEW, 'row = {}\nprint(f"{row["name"]}")'),
        (NEW, 'print(f"{\n    1 + 1\n}")'),
        (NEW, "print(t'{1}')"),
        (NEW, "try:\n    pass\nexcept KeyError, OSError:\n    pass"),
        (NEW, "lazy import json"),
        ("ruff.toml", "lint = {\n  select = [],\n}"),
    ],
)
def test_a_newer_version_of_a_language_is_not_refused(tree, path, text):
    assert problems(tree, path, text) == ""


def test_syntax_that_no_parser_knows_passes_where_the_project_needs_a_newer_python(tree):
    assert "would not parse" in problems(tree, NEW, "value = row?.name")
    newer = tree.under({"pyproject.toml": b'[project]\nrequires-python = ">=3.99"'})
    assert problems(newer, NEW, "value = row?.name") == ""
    assert "would not parse" in problems(newer, NEW, "def f():\nreturn 1")


@pytest.mark.parametrize(
    ("files", "path", "text"),
    [
        ({"requirements.txt": b"PyMuPDF-not-installed"}, NEW, "import fitz"),
        ({"pyproject.toml": None}, NEW, "import requests"),
        ({"environment.yml": b"dependencies: [requests]"}, NEW, "import requests"),
        ({"vite.config.ts": b"export default { resolve: { alias: { ui: './web' } } }"}, "web/a.ts", "import 'ui/x'"),
    ],
)
def test_an_import_is_only_doubted_where_the_declarations_cannot_be_known(tree, files, path, text):
    assert "is neither" in problems(tree, path, text)
    found = verdict(tree.under(files), path, text)
    assert found.problems == [] and "is neither" in found.warnings[0]


async def test_a_warning_reaches_the_agent_and_the_blink_and_the_checks_decide(repo):
    optional = edit("def add", "try:\n    import gmpy2\nexcept ImportError:\n    pass\ndef add")
    script, events = Script([[task("t")]], {"t": [optional, FIX_ADD]}), Events()
    state = await fly(repo, goal(holds("a + b")), script, events)
    assert script.told[0].startswith("Done: calc.py\nWarning: calc.py:2: 'gmpy2'") and script.told[1] == "Done: calc.py"
    assert "import gmpy2" in repo.read("calc.py") and "'gmpy2'" in state.blinks[0].tasks[0].warnings[0]
    assert [(each["ok"], len(each["warnings"])) for each in events.data("verification:check")][1] == (True, 1)


async def test_a_plan_may_name_a_symbol_that_the_index_cannot_hold(repo):
    repo.commit({"calc.go": "package calc\n\nfunc Add(a, b int) int { return a - b }\n"})
    script = Script([[task("t", ["calc.go"], symbols=["calc.Add"])]], {"t": [edit("a - b", "a + b", "calc.go")]})
    assert (await fly(repo, goal(holds("a + b", "calc.go"), scope=["*.go"]), script)).round == 1
    assert len(script.prompts("planner")) == 1


async def test_edits_that_each_parse_but_not_together_are_redone(repo):
    source = "const all = [\n  a,\n  b,\n  c,\n  d,\n  e\n]\n"
    repo.commit({"a.ts": source})
    calls = {
        "object": [write("a.ts", source.replace("[", "{").replace("]", "}"))],
        "sum": [edit("  c,", "  c + 1,", "a.ts")],
        "sum again": [edit("  c,", "  c: c + 1,", "a.ts")],
    }
    script = Script([[task("object", ["a.ts"]), task("sum", ["a.ts"])]], calls)
    await fly(repo, goal(holds("{", "a.ts"), holds("c + 1", "a.ts"), scope=["a.ts"]), script)
    assert "would not parse together" in script.prompts("editor")[-1]


def test_a_dependency_counts_once_an_edit_declares_it(tree):
    assert problems(tree.under({"requirements.txt": b"# web\nrequests==2\n"}), NEW, "import requests") == ""
