// One question: what is being decided, the means to answer it, and how it came out.

import { stateAt } from "../session/state.js";
import { get, ownPath, post, sessionPath } from "../shared/api.js";
import { age, brief, moment, shortId, visible } from "../shared/format.js";
import { stringify } from "../shared/json.js";
import { forget } from "../shared/kept.js";
import { useAction, useChanges, useLoad } from "../shared/loading.js";
import { sessionLink } from "../shared/places.js";
import { Button, classes, html, Icon, Problem, Text } from "../shared/ui.js";
import { Value } from "../shared/values.js";
import { useRef, useState } from "../vendor/hooks.js";
import { Answer } from "./answers.js";

/** A refusal, as for a deleted session, is a result. A server that cannot be reached is asked again. */
export const readDetails = ({ info, question }) =>
  get(ownPath(info.id, "/question"), { requestId: question.id }).catch((error) => {
    if (!error.code) throw error;
    return { error };
  });

/** `listed` is the session as it is now, for as long as it is known to have this question open. */
export function Card({ info, question, details, listed, named, onDismiss }) {
  const [run, error, busy] = useAction();
  const [sent, setSent] = useState(null);
  const draftKey = [info.id, info.createdAt, question.id];
  const answer = (makeAnswer) =>
    run(async () => {
      const value = makeAnswer();
      const body = { answer: value, requestId: question.id, by: "inspector" };
      const { status } = await post(sessionPath(info.id, "/input"), body);
      setSent({ answer: value, paused: status === "paused" });
      forget(draftKey);
    });

  const lost = useRef();
  if (error?.code === "ALREADY_ANSWERED") lost.current = error;
  const isDue = question.deadline && Date.parse(question.deadline) <= Date.now();
  const latest = useOutcome({ info, question }, !sent && (!listed || isDue || Boolean(lost.current)));
  const outcome = describe(question, sent, latest, lost.current, listed);
  const note = outcome
    ? html`<p class=${classes("note", lost.current && "lost")} role=${lost.current ? "alert" : null} aria-live="polite">
        ${outcome}
      </p>`
    : error && html`<p class="note lost" role="alert">${visible(error.message)}</p>`;
  return html`
    <div
      class=${classes("card asking", outcome && "closed")}
      role="group"
      aria-label=${brief(question.prompt)}
      tabindex="-1"
    >
      <header>
        <${Icon} name="question" />
        <${Text} text=${question.prompt} />
        ${outcome && html`<${Button} class="quiet" aria-label="Dismiss" onClick=${onDismiss}><${Icon} name="close" /><//>`}
        <p class="about">
          ${named && html`<a href=${sessionLink(info.id)}>${info.workflow} <code>${shortId(info.id)}</code></a>`}
          ${listed?.status === "paused" && html`<strong title="An answer is kept, and takes effect once the session is resumed.">paused</strong>`}
          ${details.askedAt && html`<time title=${moment(details.askedAt)}>asked ${age(details.askedAt)}</time>`}
          ${named && info.forkedFrom && html`<span>a fork of ${shortId(info.forkedFrom)}</span>`}
          ${question.deadline && html`<span>until ${moment(question.deadline)}</span>`}
        </p>
      </header>
      ${details.subject ? html`<${Subject} subject=${details.subject} own=${info.id} />` : html`<${Problem} error=${details.error} />`}
      <${Answer}
        question=${{ ...question, schema: details.schema ?? question.schema }}
        ...${{ draftKey, answer, busy, note }}
        closed=${Boolean(outcome)}
      />
    </div>
  `;
}

/** The question's details, read again for as long as they are `wanted` and hold no answer. */
function useOutcome(card, wanted) {
  const latest = useRef();
  const version = useChanges(card.info.id);
  const load = async () => wanted && !latest.current?.response && (latest.current = await readDetails(card));
  useLoad(load, [wanted, version]);
  return latest.current;
}

function verdict(question, answer) {
  if (question.type !== "approval") return `Answered ${brief(stringify(answer), 300)}`;
  if (answer.arguments) return `Approved with ${brief(answer.arguments, 300)}`;
  if (answer === true || answer.decision === "approve") return "Approved";
  return answer.reason ? `Denied (${brief(answer.reason, 300)})` : "Denied";
}

/** How the question came out, or nothing while it is open. `lost` is the refusal of an answer that came too late. */
function describe(question, sent, latest, lost, listed) {
  if (sent)
    return `${verdict(question, sent.answer)} by you.${sent.paused ? " It takes effect once the session is resumed." : ""}`;
  const { response, open, withdrawn, error } = latest ?? {};
  let outcome = lost?.message;
  if (response?.timedOut) outcome = `Time ran out. ${verdict(question, response.answer)} by default.`;
  else if (response)
    outcome = `${verdict(question, response.answer)} elsewhere${response.by ? `, by ${brief(response.by)}` : ""}.`;
  else if (withdrawn) outcome = "Withdrawn. The session no longer waits for this answer.";
  else if (!listed && error?.code === "SESSION_NOT_FOUND") outcome = "The session was deleted.";
  else if (!listed && open === false) outcome = "The session stopped without an answer.";
  return lost ? `Your answer was not taken. ${outcome}` : outcome;
}

function Subject({ subject: { sessionId, position, input, output }, own }) {
  const [open, setOpen] = useState(false);
  const row = (label, content) =>
    html`<div class="field">
      <span>${label}</span>
      <div>${content}</div>
    </div>`;
  return html`
    <div class="subject">
      ${sessionId !== own && row("Asked by", html`<a href=${sessionLink(sessionId)}>child <code>${shortId(sessionId)}</code></a>`)}
      ${input !== null && row("Input", html`<${Value} value=${input} most=${300} />`)}
      ${
        output &&
        row(
          `From ${visible(output.name)}`,
          html`<${Value} value=${output.value} most=${600} />
            ${output.edited && html`<small class="flag">A fork has edited the state since.</small>`}`,
        )
      }
      ${row(
        html`<button class="branch" aria-expanded=${open} onClick=${() => setOpen(!open)}>State</button>`,
        open && html`<${StateAt} id=${sessionId} position=${position} />`,
      )}
    </div>
  `;
}

function StateAt({ id, position }) {
  const [state, error] = useLoad(() => stateAt(id, position), []);
  return state ? html`<${Value} value=${state} />` : html`<${Problem} error=${error} />`;
}
