// The tree of queues, and the chart of one queue's use and waiting over the whole ledger.

import { choose } from "./address.js";
import { get } from "./api.js";
import { button, byId, fill, h, having, ifChanged, showTip, svg } from "./dom.js";
import { goTo } from "./time.js";
import { dayAndTime, number } from "./words.js";

const COLUMNS = { guarantee: "Guarantee", share: "Share", used: "Used", borrowed: "Borrowed", waiting: "Waiting", limit: "Limit" };
const SERIES = { used: "used", waiting: "waiting", share: "share" };
const SIZE = 1000; // of the chart, which is then stretched to its panel

let kept = { name: null, last: null, past: null };

export async function showQueues({ queues, classes, last, time }, asked) {
  const shown = queues.filter((each) => !asked.team || each.teams.includes(asked.team));
  const name = asked.queue || shown[0]?.name || "";
  ifChanged("queues", [shown, name], () => showTree(shown, name));
  if (name !== kept.name || last !== kept.last) kept = { name, last, past: name && await get("chart", { queue: name }) };
  const resource = resourceOf(kept.past.points ?? [], [asked.resource, ...classes.map((each) => each.name)]);
  ifChanged("chart", [name, last, resource], () => showChart(name, kept.past, resource));
  const cursor = byId("chart").querySelector(".cursor");
  if (cursor) cursor.style.left = `${100 * Math.max(0, along(kept.past, time))}%`;
}

function showTree(queues, chosen) {
  const most = new Map();
  for (const { resource, used, waiting, share, guarantee } of queues.flatMap((each) => each.rows)) {
    most.set(resource, Math.max(most.get(resource) ?? 0, used[0] + waiting[0], share[0], guarantee[0]));
  }
  const lines = (queue) => {
    const name = having(button("link", () => choose({ queue: queue.name }), queue.name), { "aria-pressed": queue.name === chosen });
    const head = h("th", name, h("p.dim", `weight ${queue.weight} · ${number(queue.running)} running, ${number(queue.waiting)} waiting`));
    having(head, { scope: "row", rowspan: queue.rows.length || 1 }).style.paddingLeft = `${8 + 18 * queue.depth}px`;
    const cells = (row) => [
      h("td.resource", row.resource),
      Object.keys(COLUMNS).map((column) => h(row[column][0] ? `td.${column}` : `td.${column}.dim`, row[column][0] === null ? "–" : row[column][1])),
      h("td.drawn", gauge(row, most.get(row.resource))),
    ];
    const rows = queue.rows.length ? queue.rows.map(cells) : [having(h("td.dim.resource", "uses nothing"), { colspan: 8 })];
    return h(queue.name === chosen ? "tbody.chosen" : "tbody", rows.map((row, index) => h("tr", !index && head, row)));
  };
  const titles = [h("th", "Queue"), h("th.resource", "Resource"), Object.values(COLUMNS).map((title) => h("td", title)), h("td.drawn")];
  fill(
    byId("queues"),
    h("div.title", h("h2", "Queues"), queues.length && key({ used: "within its guarantee", borrowed: "borrowed", waiting: "waiting", share: "share" })),
    queues.length
      ? h("div.scroll", h("table", h("thead", h("tr", titles)), queues.map(lines)))
      : h("p.empty", "There is no Queue to show at this moment."),
  );
}

const key = (names) => h("span.key.dim", Object.entries(names).map(([look, text]) => h("span", h(`i.swatch.${look}`), text)));

function gauge({ used, borrowed, waiting, share }, most) {
  const part = (look, property, amount) => {
    const element = h(`i.${look}`);
    element.style[property] = `${(100 * amount) / (most || 1)}%`;
    return element;
  };
  return h("div.gauge",
    part("used", "width", used[0] - borrowed[0]),
    part("borrowed", "width", borrowed[0]),
    part("waiting", "width", waiting[0]),
    part("share", "left", share[0]));
}

const resourcesOf = (points) => [...new Set(points.flatMap(({ rows }) => rows.map((row) => row.resource)))];

function resourceOf(points, preferred) {
  const all = resourcesOf(points);
  return preferred.find((name) => all.includes(name)) ?? all[0];
}

const along = ({ points, end }, time) => (time - points[0].time) / (end - points[0].time || 1);

function whyNoChart(name, { points }) {
  if (!name) return "A queue's use over time is drawn here.";
  return points.length ? `The queue ${name} has used nothing.` : `There is no queue ${name} to show.`;
}

function showChart(name, past, resource) {
  if (!resource) return fill(byId("chart"), h("p.empty", whyNoChart(name, past)));
  const points = past.points.map(({ time, rows }) => ({ time, row: rows.find((row) => row.resource === resource) }));
  const amount = ({ row }, series) => row?.[series] ?? [0, "0"];
  const amounts = points.flatMap((point) => Object.keys(SERIES).map((series) => amount(point, series)));
  const [top, topText] = amounts.reduce((best, each) => (each[0] > best[0] ? each : best));
  const line = (series) => {
    const steps = points.map((point) => `H${SIZE * along(past, point.time)}V${SIZE * (1 - amount(point, series)[0] / (top || 1))}`);
    return svg("path", { class: series, d: `M0 ${SIZE}${steps.join("")}H${SIZE}${series === "used" ? `V${SIZE}` : ""}` });
  };
  const label = `Use and waiting of ${resource} in queue ${name} over time`;
  const plot = h("div.plot",
    svg("svg", { viewBox: `0 0 ${SIZE} ${SIZE}`, preserveAspectRatio: "none", role: "img", "aria-label": label }, Object.keys(SERIES).map(line)),
    h("i.cursor"));
  const timeAt = ({ clientX }) => {
    const { left, width } = plot.getBoundingClientRect();
    return Math.round(points[0].time + ((past.end - points[0].time) * Math.max(0, clientX - left)) / width);
  };
  plot.addEventListener("click", (event) => goTo(new Date(timeAt(event)).toISOString()));
  plot.addEventListener("mousemove", (event) => {
    const point = points.findLast((each) => each.time <= timeAt(event));
    showTip(event, [dayAndTime(timeAt(event)), ...Object.keys(SERIES).map((series) => `${series}: ${amount(point, series)[1]}`)].join("\n"));
  });
  plot.addEventListener("mouseleave", (event) => showTip(event, ""));
  const choice = (each) => having(button("link", () => choose({ resource: each }), each), { "aria-pressed": each === resource });
  fill(
    byId("chart"),
    h("div.title", h("h2", `${name} over time`), resourcesOf(past.points).map(choice), key(SERIES)),
    h("div.chart",
      h("div.axis.up", h("span", topText), h("span", "0")),
      plot,
      h("div.axis.along", h("span", dayAndTime(points[0].time)), h("span", dayAndTime(past.end)))),
  );
}
