"""For any recipe, on every kind of state: the patches replay, and a draft does what the real thing does."""

import copy
import heapq
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from open_scaffold.domain.state import apply_patches, diff, dump_state, freeze, from_json, load_state, to_json
from tests.core.domain.state.kinds import RECORDS, Color, Data, Item, Typed, change, filled

keys = st.sampled_from(["a", "b", "", "c/~", "0", "-"])
documents = st.recursive(
    st.sampled_from([None, True, False, 0, 1, 1.0, -0.0, 0.0, "", "a", "é\0"]),
    lambda parts: st.lists(parts, max_size=4) | st.dictionaries(keys, parts, max_size=4),
    max_leaves=8,
)

# Each acts on `d` with a number `n`, a key `k`, a JSON value `v` and a new item `i`.
LIST_STEPS = [
    "{}.append(X)", "{}.insert(n, X)", "{}.pop()", "{}.pop(n)", "{}[n] = X", "del {}[n]", "del {}[n:]", "{}[:n] = [X]",
    "{}.reverse()", "{} += [X]", "{0} = {0} + [X]", "{0} = [X, *{0}]", "{0} = {0}[n:]", "{0} = {0}[::-1]", "{}.clear()",
    "{0}.append({0}[n])", "{0}.append({0}.pop(n))", "{0}[0], {0}[n] = {0}[n], {0}[0]", "{0}.remove({0}[n])",
    "{0} = copy.deepcopy({0})[n:]", "{}.sort(key=repr)", "{0} = [X] + {0}",
]  # fmt: skip
DICT_STEPS = [
    "{}[K] = X", "del {}[K]", "{}.pop(K)", "{}.popitem()", "{}.setdefault(K, X)", "{}.update({{K: X}})", "{}.clear()",
    "{} |= {{K: X}}", "{0} = {{K: X, **{0}}}", "{0}[K] = {0}.pop(K)", "{0} = dict(reversed({0}.items()))",
]  # fmt: skip


def on(steps, target, value, key="k"):
    return [step.format(target).replace("X", value).replace("K", key) for step in steps]


JSON_STEPS = [
    *on(DICT_STEPS, "d.extra", "v"),
    *on(DICT_STEPS, "d.extra[k]", "v", "'b'"),
    *on(LIST_STEPS, "d.extra['a']", "v"),
    *on(LIST_STEPS, "d.numbers", "n"),
    "d.extra['a'][n]['b'] = v", "d.extra[k] = d.numbers", "d.count += n", "heapq.heappush(d.numbers, n)",
    "heapq.heappop(d.numbers)", "heapq.heapify(d.numbers)",
]  # fmt: skip
TYPED_STEPS = [
    *on(LIST_STEPS, "d.items", "i"),
    *on(LIST_STEPS, "d.items[n].notes", "k"),
    *on(DICT_STEPS, "d.by_id", "i", "n"),
    "d.items[n:][0].note(k)", "d.fixed = tuple(d.items + [i])",
    "d.items[n].name = k", "d.items[n].note(k)", "for x in d.items: x.color = Color.BLUE", "d.best = d.items[n]",
    "d.best = None", "d.best = i", "d.best.note(k)", "d.items.append(d.by_id[n])", "d.by_id[n].name = k",
    "for x in d.by_id.values(): x.note(k)", "d.pairs.add((n, k))", "d.pairs.discard((n, 'a'))", "d.pairs ^= {(3, 'c')}",
    "d.pairs = {(n, k)}", "d.fixed += (i,)", "d.fixed[n].note(k)", "d.fixed = d.fixed[n:]", "d.score = n / 2",
    "d.log = d.log.append(i)", "d.log = d.log.set(0, i)", "d.log[n].note(k)", "d.log = d.log[n:]",
    "d.log = d.log + [i]", "d.log = d.log.delete(0)", "d.index = d.index.set(k, [n])", "d.index[k].append(n)",
    "d.index = d.index.discard('k')", "d.index['k'].append(n)",
]  # fmt: skip


class Keys:
    """Lets a recipe that is written for a record work on a dict."""

    def __init__(self, entries):
        vars(self)["entries"] = entries

    def __getattr__(self, name):
        return self.entries[name]

    def __setattr__(self, name, value):
        self.entries[name] = value


def recipes(steps):
    step = st.tuples(st.sampled_from(steps), st.integers(-2, 3), keys, documents)
    return st.lists(st.lists(step, max_size=8), min_size=1, max_size=3)


def follow(steps, state):
    d = Keys(state) if isinstance(state, dict) else state
    for source, n, k, v in steps:
        names = {"d": d, "n": n, "k": k, "v": copy.deepcopy(v), "i": Item(k)}
        try:
            exec(source, {"copy": copy, "heapq": heapq, "Color": Color}, names)
        except (LookupError, AttributeError, TypeError, ValueError):
            continue  # The step does not suit this state; it must then fail on the real thing too.


@pytest.mark.parametrize("kind", [*RECORDS, Typed])
@settings(max_examples=30)
@given(recipes(JSON_STEPS + TYPED_STEPS), st.sampled_from([1, 4]))
def test_typed_state(kind, rounds, copies):
    start = filled()
    start["items"] *= copies
    state = load_state(to_json(start, Typed), kind)
    for steps in rounds:
        expected = from_json(dump_state(state), Data)
        follow(steps, expected)
        state, _ = change(state, lambda d, steps=steps: follow(steps, d), kind)
        assert json.dumps(dump_state(state)) == json.dumps(to_json(expected, Data))


@settings(max_examples=60)
@given(recipes(JSON_STEPS))
def test_dict_state(rounds):
    state = freeze({name: filled()[name] for name in ("count", "numbers", "extra")})
    for steps in rounds:
        expected = dump_state(state)
        follow(steps, expected)
        state, _ = change(state, lambda d, steps=steps: follow(steps, d))
        assert json.dumps(state) == json.dumps(expected)


@settings(max_examples=100)
@given(documents, documents)
def test_a_diff_replays(old, new):
    patches = diff(old, new)
    assert json.dumps(apply_patches(old, patches)) == json.dumps(new)
    assert (patches == []) == (json.dumps(old) == json.dumps(new))
