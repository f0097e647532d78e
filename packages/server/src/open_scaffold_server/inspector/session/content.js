// What a message holds. Nothing on another host is fetched, as that would tell the host what is being read.

import { visible } from "../shared/format.js";
import { html, Icon, Text } from "../shared/ui.js";
import { Value } from "../shared/values.js";

export const Content = ({ content, calls = [] }) => html`
  ${(typeof content === "string" ? [{ text: content }] : content).map((part) => html`<${Piece} part=${part} />`)}
  ${calls.map(
    (call) =>
      html`<div class="tool-call">
        <code><${Icon} name="tool" />${visible(call.name)}</code><${Value} value=${call.arguments ?? {}} />
      </div>`,
  )}
`;

function Piece({ part: { type, text, url, name, media_type } }) {
  if (type === "file") return html`<${Attachment} url=${url} name=${name || "Unnamed file"} type=${media_type} />`;
  if (url?.startsWith("data:image/")) return html`<img src=${url} alt="An image in the message" />`;
  return html`<${Text} text=${text ?? url} />`;
}

function Attachment({ url, name, type }) {
  const isHere = url.startsWith("data:");
  return html`<div class="attachment">
    <${Icon} name="file" />
    ${isHere ? html`<a href=${url} download=${name}>${visible(name)}</a>` : html`<strong>${visible(name)}</strong>`}
    <small>${visible([type, !isHere && url].filter(Boolean).join(" · "))}</small>
  </div>`;
}
