// The Fleet view: the counts of each class, the filters, the legend, and what the map is given.

import { choose, pass } from "./address.js";
import { isHeld, nameOf, OTHER_TEAM, teamColour } from "./colours.js";
import { button, byId, fill, h, having, ifChanged, offer, swatch } from "./dom.js";
import { FleetMap } from "./map.js";
import { NodeView } from "./node.js";
import { counted, inOrder, number } from "./words.js";

const MAX_TEAMS = 12;
const FEW_NODES = 6; // which leave more room to the chosen one
const some = (tile, asked, test) => tile.stocks.some((each) => ["", each.name].includes(asked.class) && test(each));
const STATES = {
  "": ["all nodes", () => true],
  free: ["with free devices", (tile, asked) => some(tile, asked, (each) => each.usable)],
  full: ["with none free", (tile, asked) => tile.stocks.length && !some(tile, asked, (each) => each.usable)],
  stranded: ["with stranded devices", (tile, asked) => some(tile, asked, (each) => each.stranded)],
  misaligned: ["with badly aligned pods", (tile) => misaligned.has(tile.name)],
  reserved: ["reserved", (tile) => tile.isReserved],
  closed: ["cordoned or not ready", (tile) => tile.standing],
  unpublished: ["with unpublished devices", (tile) => tile.unpublished.length],
};

const tiles = new Map();
let names = [];
let misaligned = new Set(); // nodes
let isLegendOpen = false;

const subject = (name) => ({ node: name, kind: "Node", namespace: "", name });
const map = new FleetMap(byId("map"), (name) => choose(subject(name)), (name) => pass(subject(name)));
const nodeView = new NodeView(byId("node"));

export const defaultNode = () => map.names.find((name) => tiles.get(name).pods.length) ?? map.names[0] ?? "";

export function showFleet(view, asked) {
  update(view);
  byId("console").classList.toggle("few", names.length <= FEW_NODES);
  const badly = (view.misaligned ?? []).filter(({ pod }) => !asked.team || pod.startsWith(`${asked.team}/`));
  misaligned = new Set(badly.map((each) => each.node));
  const shown = names.map((name) => tiles.get(name)).filter((tile) => passes(tile, asked));
  const order = asked.class ? [asked.class] : view.classes.map((each) => each.name);
  showClasses(view.classes, asked);
  showLegend(view.classes.find((each) => each.name === order[0]), asked);
  offer("state", Object.entries(STATES).map(([state, [text]]) => [state, text]), asked.state);
  offer("group", [["", "no label"], ...view.labels.map((label) => [label, label])], view.label);
  byId("group").parentElement.hidden = !view.labels.length && !view.label;
  map.show(shown, { label: view.label, order, team: asked.team, node: asked.node });
  byId("shown").textContent = [
    shown.length < names.length && `${number(shown.length)} of ${counted(names.length, "node")}`,
    map.hasTinyTiles && !asked.team && "At this size all teams are grey. Choose one to see it.",
  ].filter(Boolean).join(". ");
  const own = badly.filter((each) => each.node === asked.node);
  const picked = [asked.kind, asked.namespace, asked.name];
  ifChanged("node", [view.node, asked.node, own, picked], () => nodeView.show(view.node, asked, own));
}

function update({ tiles: changed, isWhole }) {
  let isSameNodes = !isWhole;
  if (isWhole) tiles.clear();
  for (const [name, tile] of Object.entries(changed)) {
    isSameNodes &&= Boolean(tile) && tiles.has(name);
    if (tile) tiles.set(name, unpacked(name, tile));
    else tiles.delete(name);
  }
  if (!isSameNodes) names = [...tiles.keys()].sort(inOrder);
}

function unpacked(name, [standing, isReserved, group, rows, unpublished, cpusUsed, cpus, pods]) {
  const stocks = rows.map(([name, total, used, , usable, stranded, runs]) => ({ name, total, used, usable, stranded, runs }));
  return { name, standing, isReserved, group, stocks, unpublished, cpusUsed, cpus, pods };
}

function passes(tile, asked) {
  const isOwn = ([owner]) => owner === asked.team;
  const hasClass = () => some(tile, asked, () => true) || tile.unpublished.some(([name]) => name === asked.class);
  const hasTeam = () => some(tile, asked, (each) => each.runs.some(isOwn)) || (!asked.class && tile.pods.some(isOwn));
  const [, isInState] = Object.hasOwn(STATES, asked.state) ? STATES[asked.state] : STATES[""];
  return (!asked.class || hasClass()) && (!asked.team || hasTeam()) && isInState(tile, asked);
}

/** What a pod could get is the USABLE of `moorage status`. With the idle ones, it is its FREE. */
function showClasses(classes, asked) {
  const card = ({ name, total, used, free, usable, unpublished }) => {
    const element = button("class", () => choose({ class: name === asked.class ? "" : name }),
      h("span.name", name || "no class"),
      h("span", h("b.free", number(usable)), " free of ", h("span.total", number(total))),
      h("span.dim",
        h("span.used", number(used)), " used",
        free > usable && [" · ", h("span.idle", number(free - usable)), " more idle"],
        unpublished && h("span.bad", ` · ${number(unpublished)} held, and no longer published`)));
    const title = "Free devices are those that pods could get now. More idle ones are on a node that is " +
      "closed or lacks CPU or memory, or are partitions that overlap the free ones.";
    return having(element, { "data-key": name, "aria-pressed": name === asked.class, title });
  };
  ifChanged("classes", [classes, asked.class], () =>
    fill(byId("classes"), classes.length ? classes.map(card) : h("p.dim", "No DeviceClass matches any device.")));
}

function showLegend(shown, asked) {
  const owners = shown?.owners ?? [];
  const teams = owners.filter(([owner]) => isHeld(owner)).sort((one, other) => other[1] - one[1]);
  const label = ([owner, count]) => [swatch(teamColour(owner)), nameOf(owner), h("span.dim", ` ${number(count)}`)];
  const team = (each) => {
    if (each[0] === OTHER_TEAM) return h("span", label(each));
    const element = button("link", () => choose({ team: each[0] === asked.team ? "" : each[0] }), label(each));
    return having(element, { "data-key": each[0], "aria-pressed": each[0] === asked.team });
  };
  const toggle = () => {
    isLegendOpen = !isLegendOpen;
    showLegend(shown, asked);
  };
  const more = button("link.dim", toggle, isLegendOpen ? "fewer" : `and ${number(teams.length - MAX_TEAMS)} more`);
  ifChanged("legend", [owners, shown?.name, asked.team, isLegendOpen], () => fill(
    byId("legend"),
    shown && h("span.dim", `${shown.name}:`),
    teams.slice(0, isLegendOpen ? Infinity : MAX_TEAMS).map(team),
    teams.length > MAX_TEAMS && having(more, { "data-key": " more", "aria-expanded": isLegendOpen }),
    owners.filter(([owner]) => !isHeld(owner)).map((each) => h("span", label(each))),
  ));
}

byId("state").addEventListener("change", ({ target }) => choose({ state: target.value }));
byId("group").addEventListener("change", ({ target }) => choose({ group: target.value }));
