// The totals, the legend, the waiting pods and the history.

import { FREE, nameOf, TAINTED, teamColour } from "./colours.js";
import { button, byId, fill, h, number, path, swatch } from "./dom.js";

const MAX_TEAMS = 8;
const EVENTS = {
  "pod-placed": "placed on",
  "pod-waiting": "waits",
  "claim-allocated": "allocated",
  "claim-reserved": "reserved",
  "claim-released": "released",
};
const kindName = (kind) => (kind === "ResourceClaim" ? "claim" : kind.toLowerCase());
const isHeld = ([owner]) => owner !== FREE && owner !== TAINTED;
const sum = (counts) => counts.reduce((total, [, count]) => total + count, 0);

export function showTotals(view, map) {
  const [held, all] = [sum(view.devices.filter(isHeld)), sum(view.devices)];
  const total = (title, value, what = "div") => h(what, h("dt", title), h("dd", value));
  const nodes = map.tiles.size - Number(map.tiles.has("(network-attached)"));
  fill(
    byId("totals"),
    total("nodes", number(nodes)),
    total("devices held", [number(held), h("span.dim", ` / ${number(all)}`)]),
    total("pods placed", number(view.podsPlaced)),
    total("pods waiting", number(view.podsWaiting), view.podsWaiting ? "div.warning" : "div"),
    total("policy", view.policy),
  );
  const teams = view.devices.filter(isHeld).sort((one, other) => other[1] - one[1]);
  const entry = ([owner, count]) =>
    h("li", swatch(teamColour(owner)), nameOf(owner), h("span.dim", ` ${number(count)}`));
  fill(
    byId("legend"),
    teams.slice(0, MAX_TEAMS).map(entry),
    teams.length > MAX_TEAMS && h("li.dim", `and ${number(teams.length - MAX_TEAMS)} more`),
    view.devices.filter((each) => !isHeld(each)).map(entry),
  );
}

export function showWaiting({ waiting, podsWaiting, time }, open) {
  const entry = (pod) =>
    h("li",
      h("div.line",
        button("link", () => open({ kind: "Pod", ...pod }), swatch(teamColour(pod.namespace)), path(pod)),
        pod.since && h("span.end.dim", since(pod.since, time))),
      h("p.why", pod.explanation || "Not yet judged."));
  fill(
    byId("waiting"),
    h("div.title",
      h("h2", "Waiting"),
      podsWaiting && h("span.badge.warning", number(podsWaiting)),
      podsWaiting > waiting.length && h("span.dim", `the oldest ${waiting.length}`)),
    podsWaiting ? h("ul.scroll", waiting.map(entry)) : h("p.empty", "No pod waits."),
  );
}

export function showRecent({ recent }, open, goTo) {
  const entry = (change) =>
    step(change.event,
      h("div.line",
        h("span",
          h("span.dim", `${kindName(change.kind)} `),
          button("link", () => open(change), path(change)),
          ` ${EVENTS[change.event] ?? change.event} `,
          change.event === "pod-placed" && button("link", () => open({ kind: "Node", name: change.node }), change.node)),
        button("link.dim.end", () => goTo(change.seq), `#${change.seq}`)));
  fill(
    byId("history"),
    h("div.title", h("h2", "Latest changes")),
    recent.length ? h("ol.steps.scroll", recent.map(entry)) : h("p.empty", "Choose a pod, node or device to see its history."),
  );
}

export function showHistory(subject, { steps, hasEarlier, problem }, open, goTo) {
  const about = (each) => [h("span.dim", `${kindName(each.kind)} `), path(each), " "];
  const entry = (each) =>
    step(each.event,
      h("div.line",
        h("span", each.kind !== subject.kind && button("link", () => open(each), about(each)), " ", each.summary),
        button("link.dim.end", () => goTo(each.seq), `#${each.seq}`)),
      h("p.dim", `${each.time.replace("T", " ").replace("Z", "")} · ${each.sender}`),
      each.explanation && h("p.why", each.explanation),
      each.cause && h("p.dim", "After ", about(each.cause), `${each.cause.summary}, by ${each.cause.sender}`));
  fill(
    byId("history"),
    h("div.title", h("h2", about(subject)), button("link.dim.end", () => open(null), "Close")),
    steps.length
      ? h("ol.steps.scroll", steps.toReversed().map(entry), hasEarlier && h("li.dim", "For earlier steps, move the slider back."))
      : h("p.empty", problem ?? "It has no history by this moment."),
  );
}

function step(event, ...children) {
  const element = h("li", children);
  element.classList.add(event);
  return element;
}

/** With its day, unless that is the one on show. */
function since(timestamp, shown) {
  const [day, time] = timestamp.split(/[TZ]/);
  return `since ${new Date(shown).toISOString().startsWith(day) ? time : `${day} ${time}`}`;
}
