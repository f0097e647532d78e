import { post } from "./api.js";
import { Field, initialValue } from "./form.js";
import { Graph } from "./graph.js";
import { parse } from "./json.js";
import { useAction } from "./loading.js";
import { go, sessionLink } from "./places.js";
import { Empty, html, Problem } from "./ui.js";
import { useState } from "./vendor/hooks.js";

export const Home = ({ workflows }) => html`
  <div class="page">
    <h1>Workflows</h1>
    ${
      workflows?.length === 0 &&
      html`<${Empty}
        >This server only inspects. To run sessions too, start it with <code>scaffold serve flows.py</code>.<//
      >`
    }
    ${workflows?.map((workflow) => html`<${Workflow} key=${workflow.name} workflow=${workflow} />`)}
  </div>
`;

/** With no declared type, a JSON object or list is sent as that, and anything else, "[urgent] help" too, as text. */
function untyped(text) {
  if (!/^\s*(\{|\[\s*["[{\]\d-])/.test(text)) return text || null;
  try {
    return parse(text);
  } catch (error) {
    throw new Error(`The input begins like JSON, but is not: ${error.message}`);
  }
}

function Workflow({ workflow: { name, version, graph, inputSchema } }) {
  const schema = inputSchema ?? { type: "string", description: "Text, or a JSON object or list" };
  const [input, setInput] = useState(() => initialValue(schema, schema));
  const [run, error, busy] = useAction();
  async function start() {
    const { sessionId } = await post("sessions", { workflow: name, input: inputSchema ? input : untyped(input) });
    go(sessionLink(sessionId));
  }
  return html`
    <form class="card" aria-label=${name} onSubmit=${(event) => (event.preventDefault(), run(start))}>
      <h2>${name} <small>version ${version}</small></h2>
      <${Graph} graph=${graph} />
      <${Field} label="Input" schema=${schema} root=${schema} value=${input} onChange=${setInput} />
      <${Problem} error=${error} />
      <div class="buttons"><button class="primary" disabled=${busy}>Start</button></div>
    </form>
  `;
}
