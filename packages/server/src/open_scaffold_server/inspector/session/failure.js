import { visible } from "../shared/format.js";
import { html, Text } from "../shared/ui.js";

/** A logged error: its message, and where it has them, the place in the user's code and the traceback. */
export function Failure({ error: { message, origin }, open }) {
  const { file, line, traceback } = origin ?? {};
  return html`
    <${Text} text=${message} />
    ${typeof file === "string" && html`<code class="place">${visible(line ? `${file}:${line}` : file)}</code>`}
    ${
      typeof traceback === "string" &&
      html`<details open=${open}>
        <summary>Traceback</summary>
        <pre class="code traceback" tabindex="0">${visible(traceback)}</pre>
      </details>`
    }
  `;
}
