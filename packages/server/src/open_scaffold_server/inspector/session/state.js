import { get, sessionPath } from "../shared/api.js";
import { number } from "../shared/format.js";
import { diff } from "../shared/json.js";
import { useLoad } from "../shared/loading.js";
import { Empty, html, Problem } from "../shared/ui.js";
import { Changes, Value } from "../shared/values.js";

export const stateAt = async (id, position) => (await get(sessionPath(id, "/state"), { position })).state;

/** The state is the same from one change to the next, so only a change loads anything. */
export function State({ id, changedAt }) {
  async function load() {
    if (changedAt === null) return null;
    const [before, state] = await Promise.all([stateAt(id, changedAt), stateAt(id, changedAt + 1)]);
    return { at: changedAt, state, changes: before === null ? [] : diff(before, state) };
  }
  const [found, error] = useLoad(load, [changedAt]);
  if (error) return html`<${Problem} error=${error} />`;
  if (!found) return found === null && html`<${Empty}>There is no state yet at this position.<//>`;
  const { at, state, changes } = found;
  return html`
    <div class="padded">
      ${
        changes.length > 0 &&
        html`<h3>Changed by event ${number(at)}</h3>
          <${Changes} changes=${changes} />
          <h3>Whole state</h3>`
      }
      <${Value} value=${state} changed=${new Set(changes.map((change) => change.path))} />
    </div>
  `;
}
