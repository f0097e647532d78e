// The phases, with the path that a session took. Where the server lacks the code, the path alone is drawn.

import { Graph as Layout, layout } from "../vendor/dagre.js";
import { useEffect, useMemo, useRef } from "../vendor/hooks.js";
import { cut, number } from "./format.js";
import { classes, html } from "./ui.js";

const HEIGHT = 44;
const LOOP = 22;
const pair = ({ source, target }) => JSON.stringify([source, target]);

function caption({ works = [], forEach, question, terminal, failed }) {
  const work = works.map((each) => each.name).join(", ") + (forEach ? " × each" : "");
  return cut(
    [work, question && `asks: ${question}`, terminal && (failed ? "fails" : "ends")].filter(Boolean).join(" · "),
    30,
  );
}

function arrange(graph, path) {
  const phases = new Map((graph?.phases ?? []).map((phase) => [phase.name, phase]));
  for (const name of path.flatMap(({ source, target }) => [source, target]))
    if (name !== null && !phases.has(name)) phases.set(name, { name });
  const taken = path.filter((passage) => passage.source !== null);
  const routes = new Map([...taken, ...(graph?.edges ?? [])].map((route) => [pair(route), route]));
  // Numbers stand for the names, which may be any text.
  const ids = new Map([...phases.keys()].map((name, index) => [name, `${index}`]));
  const placed = new Layout().setGraph({
    rankdir: "LR",
    nodesep: 28,
    ranksep: 44,
    edgesep: 14,
    marginx: 6,
    marginy: 15,
  });
  for (const phase of phases.values()) {
    const [label, below] = [cut(phase.name, 24), caption(phase)];
    const width = Math.max(label.length * 7.8, below.length * 6.1, 44) + 30;
    placed.setNode(ids.get(phase.name), { ...phase, label, below, width, height: HEIGHT });
  }
  const loops = [...routes.values()].filter((route) => route.source === route.target);
  for (const route of routes.values())
    if (route.source !== route.target) placed.setEdge(ids.get(route.source), ids.get(route.target), { route });
  layout(placed);
  const edges = placed.edges().map((edge) => placed.edge(edge));
  for (const route of loops) {
    const { x, y } = placed.node(ids.get(route.source));
    const top = y - HEIGHT / 2;
    edges.push({
      route,
      points: [
        [-12, 0],
        [-16, -LOOP + 6],
        [0, -LOOP + 4],
        [16, -LOOP + 6],
        [12, 0],
      ].map(([dx, dy]) => ({ x: x + dx, y: top + dy })),
    });
  }
  const top = Math.min(0, ...edges.flatMap((edge) => edge.points.map((point) => point.y - 8)));
  const { width, height } = placed.graph();
  return { nodes: placed.nodes().map((id) => placed.node(id)), edges, width, height: height - top, top };
}

/** A smooth line from the first point to the last, bending at those between. */
function curve([first, ...rest]) {
  const bends = rest.slice(0, -1).map((point, index) => {
    const next = rest[index + 1];
    const end = index === rest.length - 2 ? next : { x: (point.x + next.x) / 2, y: (point.y + next.y) / 2 };
    return `Q${point.x} ${point.y} ${end.x} ${end.y}`;
  });
  return `M${first.x} ${first.y}${bends.join("")}`;
}

export function Graph({ graph, path = [], phase, status }) {
  const known = new Set(graph?.edges.map(pair));
  const unknown = path.filter((passage) => !graph || (passage.source !== null && !known.has(pair(passage))));
  const drawing = useMemo(
    () => (graph || path.length ? arrange(graph, path) : null),
    [graph, unknown.map(pair).join(), path[0]?.target],
  );
  const frame = useRef();
  useEffect(() => {
    const node = frame.current?.querySelector("[aria-current=true]")?.getBoundingClientRect();
    const box = frame.current?.getBoundingClientRect();
    if (node)
      frame.current.scrollBy(
        (node.left + node.right - box.left - box.right) / 2,
        (node.top + node.bottom - box.top - box.bottom) / 2,
      );
  }, [phase, drawing]);
  if (!drawing) return null;
  const { nodes, edges, width, height, top } = drawing;
  const taken = new Set(path.map(pair));
  const visits = (name) => path.reduce((sum, passage) => sum + (passage.target === name ? passage.count : 0), 0);
  const size = { width: `${width}px`, minWidth: `${width * 0.75}px` };
  return html`
    <div class="graph" ref=${frame}>
      <svg viewBox="0 ${top} ${width} ${height}" style=${size} role="group" aria-label="Phases">
        ${["idle", "taken"].map(
          (name) =>
            html`<marker
              id=${name}
              viewBox="0 0 8 8"
              refX="7"
              refY="4"
              markerWidth="8"
              markerHeight="8"
              markerUnits="userSpaceOnUse"
              orient="auto"
              ><path d="M0 0.5L8 4 0 7.5z"
            /></marker>`,
        )}
        ${edges.map(({ route, points }) => {
          const use = taken.has(pair(route)) ? "taken" : "idle";
          return html`<path
            class=${classes("edge", use, route.kind, route.dynamic && "dynamic")}
            d=${curve(points)}
            marker-end="url(#${use})"
          />`;
        })}
        ${nodes.map((node) => html`<${Node} node=${node} visits=${visits(node.name)} current=${node.name === phase} status=${status} />`)}
      </svg>
    </div>
  `;
}

const Node = ({ node: { name, label, below, terminal, x, y, width }, visits, current, status }) => html`
  <g
    class=${classes("phase", visits && "visited", current && status)}
    aria-current=${current}
    transform="translate(${x} ${y})"
  >
    <title>${name}</title>
    <rect x=${-width / 2} y=${-HEIGHT / 2} width=${width} height=${HEIGHT} rx=${terminal ? HEIGHT / 2 : 8} />
    <text y=${below ? -3 : 4}>${label}</text>
    ${visits > 1 && html`<text class="visits" x=${width / 2 - 16} y=${-HEIGHT / 2 - 5}>×${number(visits)}</text>`}
    <text class="below" y="12">${below}</text>
  </g>
`;
