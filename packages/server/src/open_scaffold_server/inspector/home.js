import { fromDraft, toDraft } from "./forms/drafts.js";
import { Field, submitting } from "./forms/form.js";
import { post } from "./shared/api.js";
import { brief } from "./shared/format.js";
import { Graph } from "./shared/graph.js";
import { parse, stringify } from "./shared/json.js";
import { forget, useKept } from "./shared/kept.js";
import { useAction } from "./shared/loading.js";
import { go, sessionLink } from "./shared/places.js";
import { Button, Empty, html, Problem } from "./shared/ui.js";

export const Home = ({ workflows, error }) => html`
  <div class="page">
    <h1>Workflows</h1>
    <${Problem} error=${error} />
    ${
      workflows?.length === 0 &&
      html`<${Empty}
        >This server only inspects. To run sessions too, start it with <code>scaffold serve flows.py</code>.<//
      >`
    }
    ${workflows?.map((workflow) => html`<${Workflow} key=${stringify([workflow.name, workflow.inputSchema])} workflow=${workflow} />`)}
  </div>
`;

function Workflow({ workflow: { name, version, style, graph, inputSchema: schema, ...rest } }) {
  const takesText = rest.takesText || style === "chat";
  const key = [name, schema];
  const [draft, setDraft] = useKept(key, () => (schema ? toDraft(schema, schema) : { text: "", chosen: null }));
  const [run, error, busy] = useAction();
  async function start() {
    const input = schema ? fromDraft(draft, "The input") : untypedValue(draft, takesText);
    const { sessionId } = await post("sessions", { workflow: name, input });
    forget(key);
    go(sessionLink(sessionId));
  }
  return html`
    <form class="card" aria-label=${name} onSubmit=${submitting(() => run(start))}>
      <h2>${name} <small>version ${version}</small></h2>
      ${style === "phases" && html`<${Graph} graph=${graph} />`}
      <${schema ? Field : Untyped} label=${style === "chat" ? "First message" : "Input"} onChange=${setDraft} ...${{ schema, draft, takesText }} />
      <${Problem} error=${error} />
      <div class="buttons"><${Button} class="primary" type="submit" off=${busy}>Start<//></div>
    </form>
  `;
}

/** As `scaffold run --input` reads it: JSON if it is that, or was plainly meant to be, unless the workflow takes text. */
function kindOf({ text, chosen }, takesText) {
  if (chosen || takesText) return chosen ?? "text";
  try {
    parse(text);
    return "json";
  } catch {
    return /^\s*(\{|\[\s*["'[{])/.test(text) ? "json" : "text";
  }
}

const untypedValue = (draft, takesText) =>
  draft.text ? fromDraft({ kind: kindOf(draft, takesText), text: draft.text }, "The input") : null;

function Untyped({ label, draft, takesText, onChange }) {
  const kind = kindOf(draft, takesText);
  let sends;
  try {
    sends = draft.text ? `Sends ${brief(stringify(untypedValue(draft, takesText)), 60)}` : "Sends nothing";
  } catch {
    sends = "This is not JSON";
  }
  const option = (value, name) =>
    html`<label
      ><input
        type="radio"
        name="kind"
        checked=${kind === value}
        onClick=${() => onChange({ ...draft, chosen: value })}
      />${name}</label
    >`;
  return html`
    <${Field} label=${label} schema=${{}} draft=${{ ...draft, kind: "text" }} onChange=${onChange} />
    <div class="field" role="radiogroup" aria-label="Send as">
      <span>Send as</span>
      <div class="options">${option("text", "Text")}${option("json", "JSON")}<code class="muted">${sends}</code></div>
    </div>
  `;
}
