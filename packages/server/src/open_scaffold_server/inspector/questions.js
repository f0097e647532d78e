// Open questions, answered in place.

import { post, sessionPath } from "./api.js";
import { Field, initialValue } from "./form.js";
import { brief, moment, shortId } from "./format.js";
import { stringify } from "./json.js";
import { useAction } from "./loading.js";
import { sessionLink } from "./places.js";
import { Empty, html, Icon, Problem, Text } from "./ui.js";
import { Value } from "./values.js";
import { useState } from "./vendor/hooks.js";

const SHOWN = 20;

export const Inbox = ({ inbox, onMore }) => html`
  <div class="page">
    <h1>Inbox</h1>
    ${inbox?.sessions.length === 0 && !inbox.more && html`<${Empty}>No session is waiting for an answer.<//>`}
    ${inbox?.sessions.map((info) => html`<${Questions} key=${info.id} info=${info} linked />`)}
    ${inbox?.more && html`<button class="link more" onClick=${onMore}>Look further back</button>`}
  </div>
`;

export function Questions({ info, linked }) {
  const [most, setMost] = useState(SHOWN);
  const hidden = info.pending.length - most;
  return html`
    ${info.pending.slice(0, most).map((each) => html`<${Question} key=${each.id} question=${each} info=${info} linked=${linked} />`)}
    ${hidden > 0 && html`<button class="link more" onClick=${() => setMost(most + SHOWN)}>${hidden} more</button>`}
  `;
}

function Question({ question, info, linked }) {
  const [run, error, busy] = useAction();
  const answer = (answer) =>
    run(() => post(sessionPath(info.id, "/input"), { answer, requestId: question.id, by: "inspector" }));
  const Controls = { approval: question.schema ? ToolApproval : Approval, choice: Choice }[question.type] ?? Form;
  return html`
    <fieldset class="card asking" disabled=${busy} aria-label=${brief(question.prompt)}>
      <header>
        <${Icon} name="question" />
        <${Text} text=${question.prompt} />
        ${question.deadline && html`<small>until ${moment(question.deadline)}</small>`}
        ${linked && html`<a href=${sessionLink(info.id)}>${info.workflow} <code>${shortId(info.id)}</code></a>`}
      </header>
      <${Controls} question=${question} answer=${answer} />
      <${Problem} error=${error} />
    </fieldset>
  `;
}

const submitting = (action) => (event) => (event.preventDefault(), action());

const Approval = ({ answer }) => html`
  <div class="buttons">
    <button class="primary" onClick=${() => answer(true)}>Approve</button>
    <button onClick=${() => answer(false)}>Deny</button>
  </div>
`;

const Choice = ({ question, answer }) => html`
  <div class="buttons">
    ${question.options.map((option) => html`<button onClick=${() => answer(option)}>${brief(option, 500)}</button>`)}
  </div>
`;

function Form({ question, answer }) {
  const schema = question.type === "form" ? (question.schema ?? {}) : { type: "string" };
  const [value, setValue] = useState(() => question.data ?? initialValue(schema, schema));
  return html`
    <form onSubmit=${submitting(() => answer(value))}>
      <${Field} label="Answer" schema=${schema} root=${schema} value=${value} onChange=${setValue} />
      <div class="buttons"><button class="primary">Send</button></div>
    </form>
  `;
}

function ToolApproval({ question: { schema, data }, answer }) {
  const [edited, setEdited] = useState(null);
  const [reason, setReason] = useState("");
  const changed = edited && stringify(edited) !== stringify(data.arguments);
  const deny = () => answer(reason ? { decision: "deny", reason } : false);
  // Enter in the reason must never approve.
  const denyOnEnter = (event) => event.key === "Enter" && (event.preventDefault(), deny());
  return html`
    <form onSubmit=${submitting(() => answer(changed ? { decision: "approve", arguments: edited } : true))}>
      ${
        edited
          ? html`<${Field} label="Arguments" schema=${schema} root=${schema} value=${edited} onChange=${setEdited} />`
          : html`<${Value} value=${data.arguments} />`
      }
      <div class="buttons">
        <button class="primary">${changed ? "Approve with edits" : "Approve"}</button>
        ${!edited && html`<button type="button" onClick=${() => setEdited(data.arguments)}>Edit arguments</button>`}
        <button type="button" onClick=${deny}>Deny</button>
        <input
          aria-label="Reason to deny"
          placeholder="Reason to deny, for the model"
          onKeyDown=${denyOnEnter}
          onInput=${(event) => setReason(event.target.value)}
        />
      </div>
    </form>
  `;
}
