// A list of question cards in which nothing moves or appears under the pointer, so that a click acts on what the
// person was reading. A card keeps its place and its height until it is dismissed, also once it is answered. A new one
// joins at the end, and only while the pointer is not below that end.

import { count } from "../shared/format.js";
import { useChanges, useListener, useLoad } from "../shared/loading.js";
import { Button, Empty, html, Problem } from "../shared/ui.js";
import { useLayoutEffect, useRef, useState } from "../vendor/hooks.js";
import { Card, readDetails } from "./card.js";

const PER_SESSION = 20;
// The button that offers new cards lies this far above the list's end, and must not vanish as the pointer comes to it.
const OFFER_HEIGHT = 44;

// Forks share the ids of their questions.
const keyOf = (info, question) => JSON.stringify([info.id, question.id]);

export const Inbox = ({ inbox, error, onMore }) => html`
  <div class="page">
    <header class="title">
      <h1>Inbox</h1>
      <${Problem} error=${error && new Error(`The inbox may be out of date. ${error.message}`)} />
    </header>
    ${
      inbox &&
      html`<${Questions} sessions=${inbox.sessions} named onMore=${inbox.more && onMore}>
        ${!inbox.more && !error && html`<${Empty}>No session is waiting for an answer.<//>`}
      <//>`
    }
  </div>
`;

/** `children` are shown while there is no question. With `named`, each card links to its session. */
export function Questions({ sessions, named, onMore, children }) {
  const [most, setMost] = useState(PER_SESSION);
  const open = new Map(
    sessions.flatMap((info) =>
      info.pending.slice(0, most).map((question) => [keyOf(info, question), { info, question }]),
    ),
  );
  const [ready = new Map(), error] = useDetails(open, [[...open.keys()].join(), useChanges(null, 1000)]);
  const [shown, setShown] = useState(new Map());
  const dismissed = useRef(new Set()).current;
  const held = [...ready].filter(([key]) => open.has(key) && !shown.has(key) && !dismissed.has(key));
  const show = () => held.length > 0 && setShown((before) => new Map([...before, ...held]));

  const list = useRef();
  const pointer = useRef(null);
  // What the page was opened for, or what was asked for, does not wait for the pointer.
  const wanted = useRef(open.size > 0);
  function showIfClear(margin) {
    if (!held.length) return;
    const { left, right } = list.current.closest(".page, .session").getBoundingClientRect();
    const [end, at] = [list.current.getBoundingClientRect().bottom - margin, pointer.current];
    if (!wanted.current && at && left <= at.x && at.x <= right && at.y >= end) return;
    wanted.current = false;
    show();
  }
  useListener(document, "pointermove", (event) => {
    pointer.current = event.pointerType === "touch" ? null : { x: event.clientX, y: event.clientY };
    showIfClear(OFFER_HEIGHT);
  });
  useListener(document.documentElement, "pointerleave", () => ((pointer.current = null), showIfClear(0)));
  useLayoutEffect(() => showIfClear(0), [held.map(([key]) => key).join()]);

  function dismiss(key) {
    dismissed.add(key);
    setShown(new Map([...shown].filter(([other]) => other !== key)));
  }
  function showMore() {
    wanted.current = true;
    setMost(most + PER_SESSION);
    if (onMore) onMore();
  }
  const hasMore = onMore || sessions.some((info) => info.pending.length > most);
  return html`
    <div class="questions" tabindex="-1">
      <div class="cards" ref=${list}>
        ${[...shown].map(([key, card]) => html`<${Card} key=${key} ...${card} listed=${open.get(key)?.info} named=${named} onDismiss=${() => dismiss(key)} />`)}
        ${held.length > 0 && html`<${Button} class="offer" onClick=${show}>Show ${count(held.length, "new question")}<//>`}
      </div>
      ${!open.size && !shown.size && children}
      <${Problem} error=${error} />
      ${hasMore && html`<${Button} class="link more" onClick=${showMore}>Show more questions<//>`}
    </div>
  `;
}

/** The open questions with their details, which a card needs before it is shown, or it would grow afterwards. */
function useDetails(open, keys) {
  const known = useRef(new Map());
  async function load() {
    const read = async ([key, card]) => [key, known.current.get(key) ?? { ...card, details: await readDetails(card) }];
    return (known.current = new Map(await Promise.all([...open].map(read))));
  }
  return useLoad(load, keys);
}
