// Why a session is not moving, where no question says so.

import { get, ownPath } from "../shared/api.js";
import { count, moment, shortId, visible } from "../shared/format.js";
import { useLoad } from "../shared/loading.js";
import { sessionLink } from "../shared/places.js";
import { html } from "../shared/ui.js";

const MOST_SIGNALS = 5;

const forShell = (word) => (/^[\w.:@/-]+$/.test(word) ? word : `'${word.replaceAll("'", `'\\''`)}'`);

export function Waits({ info, outline: { awaited, crashed } }) {
  const open = awaited.filter(({ name }) => info.signals.includes(name));
  const distinct = [...new Map(open.map((each) => [`${each.child} ${each.name}`, each])).values()];
  return html`
    ${
      crashed &&
      html`<p class="notice">
        Its worker died ${count(crashed.crashes, "time")} in a row. It waits until ${moment(crashed.wakeAt)}, and then
        runs apart from the other sessions.
      </p>`
    }
    ${distinct.slice(0, MOST_SIGNALS).map((each) => html`<${Signal} id=${info.id} ...${each} />`)}
    ${distinct.length > MOST_SIGNALS && html`<p class="notice">And for ${count(distinct.length - MOST_SIGNALS, "other signal")}.</p>`}
  `;
}

/** For a session whose workflow this server does not have. */
export function Unserved({ info }) {
  const isNew = info.version == null && ["queued", "waiting"].includes(info.status);
  const [queueing] = useLoad(async () => isNew && get(ownPath(info.id, "/queueing")), [info.id, isNew]);
  if (!isNew && !["queued", "interrupted"].includes(info.status)) return null;
  return html`<p class="notice">
    ${queueing?.untaken && "No worker has taken this workflow yet. "}
    ${queueing?.nearest && html`Did you mean <strong>${visible(queueing.nearest)}</strong>?${" "}`}
    This server does not have the code of ${info.workflow}. The session goes on once a worker that has it runs.
  </p>`;
}

function Signal({ id, name, child }) {
  const named = html`<strong>${visible(name)}</strong>`;
  if (child)
    return html`<p class="notice">
      Its child <a href=${sessionLink(child)}>${shortId(child)}</a> waits for signal ${named}.
    </p>`;
  const command = `scaffold signal ${forShell(shortId(id))} VALUE --name ${forShell(name)}`;
  return html`<p class="notice">It waits for signal ${named}. Send it with <code>${visible(command)}</code></p>`;
}
