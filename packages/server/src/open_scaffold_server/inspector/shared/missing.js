import { useEffect } from "../vendor/hooks.js";
import { get } from "./api.js";
import { useLoad } from "./loading.js";
import { html, Problem } from "./ui.js";

const MOST = 20;

/** For a session that could not be loaded. If `id` is the start of just one id, it goes on to `linkTo` that. */
export function Missing({ id, error, linkTo }) {
  const isUnknown = error?.code === "SESSION_NOT_FOUND";
  async function search() {
    if (!isUnknown) return undefined;
    const { sessions } = await get("sessions", { idPrefix: id, limit: MOST });
    // Children do not make their parent ambiguous.
    const tops = sessions.filter((info) => !info.parent?.startsWith(id));
    return tops.length ? tops : sessions;
  }
  const [found, failure] = useLoad(search, [id, isUnknown]);
  useEffect(() => {
    if (found?.length === 1) location.replace(linkTo(found[0].id));
  }, [found]);
  if (found?.length > 1)
    return html`<div class="page">
      <h1>Several sessions have an id that starts with <code>${id}</code></h1>
      ${found.map((info) => html`<a href=${linkTo(info.id)}>${info.workflow} <code>${info.id}</code></a>`)}
    </div>`;
  return html`<div class="page"><${Problem} error=${isUnknown && found?.length !== 0 ? failure : error} /></div>`;
}
