// The fields and buttons for each type of question. Each gives `answer` a function that makes the value, and may throw.

import { fromDraft, toDraft } from "../forms/drafts.js";
import { Field, submitting } from "../forms/form.js";
import { brief } from "../shared/format.js";
import { stringify } from "../shared/json.js";
import { useKept } from "../shared/kept.js";
import { Button, html } from "../shared/ui.js";
import { Value } from "../shared/values.js";
import { useLayoutEffect, useRef } from "../vendor/hooks.js";

export function Answer(props) {
  const { type, schema } = props.question;
  const Controls = { approval: schema ? ToolApproval : Approval, choice: Choice }[type] ?? Form;
  return html`<${Controls} ...${props} />`;
}

/** The `note` has room of its own, and once the question is `closed` it covers the buttons: the height never changes. */
function Frame({ fields, onSubmit, closed, note, children }) {
  const form = useRef();
  useLayoutEffect(() => {
    if (closed && form.current.contains(document.activeElement))
      form.current.closest("[tabindex]").focus({ preventScroll: true });
  }, [closed]);
  return html`
    <form ref=${form} onSubmit=${submitting(onSubmit)}>
      ${fields && html`<fieldset class="fields" disabled=${closed}>${fields}</fieldset>`}
      <footer>
        <div class="buttons">${children}</div>
        <div class="notes">${note}</div>
      </footer>
    </form>
  `;
}

const Approval = ({ answer, busy, ...frame }) => html`
  <${Frame} ...${frame}>
    <${Button} class="primary" off=${busy} onClick=${() => answer(() => true)}>Approve<//>
    <${Button} off=${busy} onClick=${() => answer(() => false)}>Deny<//>
  <//>
`;

const Choice = ({ question, answer, busy, ...frame }) => html`
  <${Frame} ...${frame}>
    ${question.options.map((option) => html`<${Button} off=${busy} onClick=${() => answer(() => option)}>${brief(option, 500)}<//>`)}
  <//>
`;

function Form({ question, draftKey, answer, busy, ...frame }) {
  const schema = question.type === "form" ? (question.schema ?? {}) : { type: "string" };
  const [draft, setDraft] = useKept(draftKey, () => toDraft(schema, schema, question.data ?? undefined));
  const fields = html`<${Field} label="Answer" schema=${schema} draft=${draft} onChange=${setDraft} />`;
  return html`
    <${Frame} fields=${fields} onSubmit=${() => answer(() => fromDraft(draft, "The answer"))} ...${frame}>
      <${Button} class="primary" type="submit" off=${busy}>Send<//>
    <//>
  `;
}

function ToolApproval({ question: { schema, data }, draftKey, answer, busy, ...frame }) {
  const [{ draft, reason }, setTyped] = useKept(draftKey, () => ({ draft: null, reason: "" }));
  const edit = (next) => setTyped({ draft: next, reason });
  const asGiven = () => toDraft(schema, schema, data.arguments);
  const changed = draft && stringify(draft) !== stringify(asGiven());
  const approve = () => answer(() => !changed || { decision: "approve", arguments: fromDraft(draft, "The arguments") });
  const deny = () => answer(() => (reason ? { decision: "deny", reason } : false));
  // Enter in the reason must never approve.
  const denyOnEnter = (event) => event.key === "Enter" && (event.preventDefault(), busy || deny());
  const fields = draft
    ? html`<${Field} label="Arguments" schema=${schema} draft=${draft} onChange=${edit} />`
    : html`<div class="field"><span>Arguments</span><${Value} value=${data.arguments} /></div>`;
  return html`
    <${Frame} fields=${fields} onSubmit=${approve} ...${frame}>
      <${Button} class="primary" type="submit" off=${busy}>${changed ? "Approve with edits" : "Approve"}<//>
      <${Button} off=${Boolean(draft)} onClick=${() => edit(asGiven())}>Edit arguments<//>
      <${Button} off=${busy} onClick=${deny}>Deny<//>
      <input
        aria-label="Reason to deny"
        placeholder="Reason to deny, for the model"
        value=${reason}
        onKeyDown=${denyOnEnter}
        onInput=${(event) => setTyped({ draft, reason: event.target.value })}
      />
    <//>
  `;
}
