// The words in which two texts differ.

import Diff from "../vendor/diff.js";
import { useState } from "../vendor/hooks.js";
import { count, visible } from "./format.js";
import { html, Text } from "./ui.js";

const CONTEXT = 50;
const MOST_EDITS = 500;
const SHOWN_RUNS = 40;

// An escape such as \n is a word of its own, as the texts are JSON.
const words = (text) => text.match(/\\.|[\p{L}\p{N}]+|[^]/gu) ?? [];

/** For each text, its runs of `{text, changed}`. Past `MOST_EDITS`, all from the first change to the last is one run. */
export function compareWords(before, after) {
  const [left, right] = [words(before), words(after)];
  const shorter = Math.min(left.length, right.length);
  let [head, tail] = [0, 0];
  while (head < shorter && left[head] === right[head]) head++;
  while (head + tail < shorter && left.at(-1 - tail) === right.at(-1 - tail)) tail++;
  const [removed, added] = [left, right].map((each) => each.slice(head, each.length - tail));
  const parts = [
    { value: left.slice(0, head).join("") },
    ...(new Diff().diff(removed, added, { maxEditLength: MOST_EDITS }) ?? [
      { value: removed.join(""), removed: true },
      { value: added.join(""), added: true },
    ]),
    { value: left.slice(left.length - tail).join("") },
  ];
  return [runs(parts.filter((part) => !part.added)), runs(parts.filter((part) => !part.removed))];
}

/** Joins neighbours, and a space between two changed words with them. */
function runs(parts) {
  const isChanged = (part) => Boolean(part?.added || part?.removed);
  const joined = [];
  parts.forEach((part, index) => {
    const changed =
      isChanged(part) || (part.value === " " && isChanged(parts[index - 1]) && isChanged(parts[index + 1]));
    if (joined.at(-1)?.changed === changed) joined.at(-1).text += part.value;
    else if (part.value) joined.push({ text: part.value, changed });
  });
  return joined;
}

/** Marks the changed runs, and folds what lies far from them. */
export function Runs({ runs, most }) {
  const [shown, setShown] = useState(SHOWN_RUNS);
  return html`<span class="text"
    >${runs
      .slice(0, shown)
      .map(({ text, changed }, index) =>
        changed
          ? html`<mark><${Text} text=${text} most=${most} /></mark>`
          : html`<${Unchanged}
              text=${text}
              head=${index > 0 ? CONTEXT : 0}
              tail=${index < runs.length - 1 || !index ? CONTEXT : 0}
            />`,
      )}${runs.length > shown && html`<button type="button" class="link" onClick=${() => setShown(shown * 4)}>… more changes</button>`}</span
  >`;
}

function Unchanged({ text, head, tail }) {
  const [whole, setWhole] = useState(false);
  const hidden = text.length - head - tail;
  if (whole || hidden < CONTEXT) return visible(text);
  const fold = html`<button
    type="button"
    class="link fold"
    aria-label="Show ${count(hidden, "unchanged character")}"
    onClick=${() => setWhole(true)}
  >
    …
  </button>`;
  return [visible(text.slice(0, head)), fold, visible(text.slice(text.length - tail))];
}
