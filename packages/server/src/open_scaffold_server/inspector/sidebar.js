import { BACKTEST } from "./backtests/reports.js";
import { ago, moment, shortId } from "./shared/format.js";
import { useKept } from "./shared/kept.js";
import { readPages, useListener, useLoad } from "./shared/loading.js";
import { backtestLink, sessionLink } from "./shared/places.js";
import { Empty, html, Icon, isTyping, Problem, Status } from "./shared/ui.js";
import { useRef, useState } from "./vendor/hooks.js";

const STATUSES = ["queued", "running", "waiting", "paused", "interrupted", "completed", "failed", "aborted"];
const PAGE = 50;
const THEME = "scaffold-theme";

const root = document.documentElement;
root.dataset.theme = localStorage.getItem(THEME) ?? "";

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  localStorage.setItem(THEME, (root.dataset.theme = next === system ? "" : next));
}

export function Sidebar({ page, ids, inbox, inboxError, online, version, workflows, hasBacktests, onlyBacktests }) {
  const [filter, setFilter] = useKept("filters", () => ({ idPrefix: "", workflow: "", status: "" }));
  const [size, setSize] = useState(PAGE);
  const query = { ...filter, idPrefix: filter.idPrefix.trim() };
  const load = async () => ({ ...(await readPages("sessions", query, size)), filter });
  const [found, error] = useLoad(load, [filter, size, version]);
  const [pointedAt, setPointedAt] = useState(false);
  const rows = useSteadyRows(found, pointedAt);
  const search = useRef();
  useListener(document, "keydown", (event) => {
    if (event.key === "/" && !isTyping(event)) (event.preventDefault(), search.current.focus());
  });
  const narrow = (name) => (event) => setFilter({ ...filter, [name]: event.target.value });
  const asked = inbox?.sessions.reduce((sum, info) => sum + info.pending.length, 0);
  const named = [
    ...(workflows ?? []).map((each) => each.name),
    ...(found?.sessions ?? []).map((each) => each.workflow),
  ];
  const names = [...new Set([...named, filter.workflow])].filter(Boolean).sort();
  return html`
    <nav class="sidebar" aria-label="Sessions">
      <header>
        <a class="brand" href="#/"><img src="inspector/icon.svg" alt="" />Open Scaffold</a>
        <button class="quiet" aria-label="Switch between light and dark" onClick=${switchTheme}>
          <${Icon} name="theme" />
        </button>
      </header>
      <div class="pages">
        ${!onlyBacktests && html`<a href="#/" aria-current=${!page}>Workflows</a>`}
        ${hasBacktests && html`<a href="#/backtests" aria-current=${page === "backtests"}>Backtests</a>`}
        <a href="#/inbox" aria-current=${page === "inbox"}>
          Inbox
          ${inboxError ? html`<span class="badge failed" title="The inbox cannot be loaded.">!</span>` : asked > 0 && html`<span class="badge">${asked}${inbox.more && "+"}</span>`}
        </a>
      </div>
      <div class="filters">
        <input
          ref=${search}
          type="search"
          placeholder="Find by id"
          aria-label="Find by id"
          value=${filter.idPrefix}
          onInput=${narrow("idPrefix")}
        />
        <select aria-label="Filter by workflow" value=${filter.workflow} onChange=${narrow("workflow")}>
          <option value="">Any workflow</option>
          ${names.map((name) => html`<option key=${name} value=${name}>${name}</option>`)}
        </select>
        <select aria-label="Filter by status" value=${filter.status} onChange=${narrow("status")}>
          <option value="">Any status</option>
          ${STATUSES.map((status) => html`<option>${status}</option>`)}
        </select>
      </div>
      <div
        class="sessions"
        tabindex="-1"
        onPointerEnter=${() => setPointedAt(true)}
        onPointerLeave=${() => setPointedAt(false)}
      >
        ${online && html`<${Problem} error=${error} />`}
        ${rows.map((info) => html`<${Row} key=${info.id} info=${info} current=${ids.includes(info.id)} />`)}
        ${found && !rows.length && html`<${Empty}>No sessions.<//>`}
        ${found?.more && html`<button class="link more" onClick=${() => setSize(size + PAGE)}>Show older</button>`}
      </div>
      <footer class=${online ? "online" : "offline"} role="status">${online ? "Live" : "Reconnecting…"}</footer>
    </nav>
  `;
}

/** While the list is `pointedAt`, its rows keep their places, and only older sessions join it. */
function useSteadyRows(found, pointedAt) {
  const shown = useRef({ rows: [] }).current;
  let rows = found?.sessions ?? [];
  if (pointedAt && shown.rows.length && shown.filter === found.filter) {
    const latest = new Map(rows.map((info) => [info.id, info]));
    const older = rows.slice(rows.findIndex((info) => info.id === shown.rows.at(-1).id) + 1 || rows.length);
    rows = [...shown.rows.map((info) => latest.get(info.id) ?? info), ...older];
  }
  return Object.assign(shown, { rows, filter: found?.filter }).rows;
}

const Row = ({ info, current }) => html`
  <a href=${(info.workflow === BACKTEST ? backtestLink : sessionLink)(info.id)} aria-current=${current}>
    <strong>
      ${info.parent ? html`<${Icon} name="child" />` : info.forkedFrom && html`<${Icon} name="fork" />`}${info.workflow}
    </strong>
    <time title=${moment(info.updatedAt)}>${ago(info.updatedAt)}</time>
    <code>${shortId(info.id)}</code>
    <${Status} status=${info.status} />
  </a>
`;
