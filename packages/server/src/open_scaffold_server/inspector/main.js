import { Backtest } from "./backtests/backtest.js";
import { Backtests } from "./backtests/list.js";
import { readBacktests } from "./backtests/reports.js";
import { Compare } from "./compare.js";
import { Home } from "./home.js";
import { Inbox } from "./questions/list.js";
import { Session } from "./session/session.js";
import { get, hasToken, news, keepToken, watchChanges } from "./shared/api.js";
import { keepFocus } from "./shared/focus.js";
import { readPages, useChanges, useListener, useLoad } from "./shared/loading.js";
import { usePlace } from "./shared/places.js";
import { html, Problem } from "./shared/ui.js";
import { Sidebar } from "./sidebar.js";
import { useEffect, useLayoutEffect, useRef, useState } from "./vendor/hooks.js";
import { render } from "./vendor/preact.js";

const INBOX_PAGE = 50;

function Inspector() {
  const [{ page: named, ids, query }, replace] = usePlace();
  const [online, setOnline] = useState(true);
  const [inboxSize, setInboxSize] = useState(INBOX_PAGE);
  useListener(news, "online", () => setOnline(true));
  useListener(news, "offline", () => setOnline(false));
  useEffect(watchChanges, []);
  const version = useChanges(null, 400);
  const [workflows, workflowsError] = useLoad(async () => (await get("workflows")).workflows, [online]);
  const [inbox, inboxError] = useLoad(() => readPages("inbox", {}, inboxSize), [version, inboxSize]);
  const [hasBacktests] = useLoad(async () => (await readBacktests(1)).sessions.length > 0, [useChanges(null, 2000)]);
  const onlyBacktests = hasBacktests && workflows?.length === 0;
  const page = named || (onlyBacktests ? "backtests" : "");
  const main = useRef();
  useLayoutEffect(() => [main.current, window].forEach((each) => each.scrollTo(0, 0)), [page, ids.join("/")]);

  let view = html`<${Home} workflows=${workflows} error=${workflowsError} />`;
  if (page === "inbox")
    view = html`<${Inbox} inbox=${inbox} error=${inboxError} onMore=${() => setInboxSize(inboxSize + INBOX_PAGE)} />`;
  if (page === "backtests")
    view = ids[0] ? html`<${Backtest} key=${ids[0]} ...${{ ids, query, replace }} />` : html`<${Backtests} />`;
  if (page === "compare" && ids[1]) view = html`<${Compare} key=${ids.join("/")} ids=${ids} />`;
  if (page === "sessions" && ids[0])
    view = html`<${Session} key=${ids[0]} id=${ids[0]} query=${query} replace=${replace} workflows=${workflows} />`;
  return html`
    <button class="skip" onClick=${() => main.current.focus()}>Skip to the content</button>
    <${Sidebar} page=${page} ...${{ ids, inbox, inboxError, online, version, workflows, hasBacktests, onlyBacktests }} />
    <main ref=${main} tabindex="-1">${view}</main>
  `;
}

function Unlock({ onUnlock }) {
  function submit(event) {
    event.preventDefault();
    keepToken(event.target.elements.token.value);
    onUnlock();
  }
  return html`
    <form class="card unlock" onSubmit=${submit}>
      <h1>This server needs its token</h1>
      <p class="muted">
        It is the <code>SCAFFOLD_TOKEN</code> that the server was started with. Only this tab keeps it.
      </p>
      <label>Token <input name="token" type="password" required autofocus autocomplete="off" /></label>
      <${Problem} error=${hasToken() && new Error("That token is wrong.")} />
      <button class="primary">Unlock</button>
    </form>
  `;
}

function App() {
  const [locked, setLocked] = useState(false);
  useListener(news, "locked", () => setLocked(true));
  return locked ? html`<${Unlock} onUnlock=${() => setLocked(false)} />` : html`<${Inspector} />`;
}

keepFocus();
render(html`<${App} />`, document.getElementById("app"));
