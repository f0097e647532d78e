import { get, hasToken, news, keepToken, watchChanges } from "./api.js";
import { Compare } from "./compare.js";
import { Home } from "./home.js";
import { readPages, useChanges, useListener, useLoad } from "./loading.js";
import { usePlace } from "./places.js";
import { Inbox } from "./questions.js";
import { Session } from "./session.js";
import { Sidebar } from "./sidebar.js";
import { html, Problem } from "./ui.js";
import { useEffect, useState } from "./vendor/hooks.js";
import { render } from "./vendor/preact.js";

const INBOX_PAGE = 50;

function Inspector() {
  const [{ page, ids, query }, replace] = usePlace();
  const [online, setOnline] = useState(true);
  const [inboxSize, setInboxSize] = useState(INBOX_PAGE);
  useListener(news, "online", () => setOnline(true));
  useListener(news, "offline", () => setOnline(false));
  useEffect(watchChanges, []);
  const version = useChanges(null, 400);
  const [workflows] = useLoad(async () => (await get("workflows")).workflows, [online]);
  const [inbox] = useLoad(() => readPages("inbox", {}, inboxSize), [version, inboxSize]);

  let view = html`<${Home} workflows=${workflows} />`;
  if (page === "inbox") view = html`<${Inbox} inbox=${inbox} onMore=${() => setInboxSize(inboxSize + INBOX_PAGE)} />`;
  if (page === "compare" && ids[1]) view = html`<${Compare} key=${ids.join("/")} ids=${ids} />`;
  if (page === "sessions" && ids[0])
    view = html`<${Session} key=${ids[0]} id=${ids[0]} query=${query} replace=${replace} workflows=${workflows} />`;
  return html`
    <button class="skip" onClick=${() => document.querySelector("main").focus()}>Skip to the content</button>
    <${Sidebar} page=${page} ids=${ids} inbox=${inbox} online=${online} version=${version} workflows=${workflows} />
    <main tabindex="-1">${view}</main>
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

render(html`<${App} />`, document.getElementById("app"));
