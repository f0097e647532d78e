// Typing into a chat. The text stays in the box until the server has stored it.

import { submitting } from "../forms/form.js";
import { post, sessionPath } from "../shared/api.js";
import { useKept } from "../shared/kept.js";
import { useAction } from "../shared/loading.js";
import { Button, html, Problem } from "../shared/ui.js";
import { useRef } from "../vendor/hooks.js";

// Sending the same draft again, after its answer was lost on the way, uses the same id and so counts once.
const draftOf = (text) => ({ text, messageId: crypto.getRandomValues(new Uint32Array(4)).join("-") });

export function Composer({ info: { id, status, pending }, onSent }) {
  const [draft, setDraft] = useKept(["message", id], () => draftOf(""));
  const latest = useRef();
  latest.current = draft;
  const [run, error, busy] = useAction();
  const [runStop, stopError] = useAction();
  const cannotSend = busy || !draft.text.trim() || status === "aborted";
  const canStop = ["running", "queued", "interrupted"].includes(status) || pending.length > 0;

  async function send() {
    await post(sessionPath(id, "/messages"), { message: draft.text, messageId: draft.messageId });
    const { text } = latest.current;
    setDraft(draftOf(text.startsWith(draft.text) ? text.slice(draft.text.length) : text));
    onSent();
  }
  const submit = () => cannotSend || run(send);
  function sendOnEnter(event) {
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing) (event.preventDefault(), submit());
  }
  return html`
    <form class="composer" onSubmit=${submitting(submit)}>
      <${Problem} error=${error ?? stopError} />
      <textarea
        aria-label="Message"
        placeholder=${status === "aborted" ? "This chat was aborted." : pending.length ? "A message denies the open approval." : "Message"}
        title="Enter sends, and Shift+Enter starts a new line"
        rows="1"
        value=${draft.text}
        onInput=${(event) => setDraft(draftOf(event.target.value))}
        onKeyDown=${sendOnEnter}
      />
      <${Button} off=${!canStop} onClick=${() => runStop(() => post(sessionPath(id, "/cancel")))}>Stop<//>
      <${Button} class="primary" type="submit" off=${cannotSend}>Send<//>
    </form>
  `;
}
