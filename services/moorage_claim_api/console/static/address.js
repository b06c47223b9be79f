// What the reader has chosen. It lives in the address's fragment, so a view can be sent, reloaded
// and gone back to.

import { forgetToken, keepToken, visit } from "./api.js";

const DEFAULTS = {
  view: "fleet",
  at: "", // the latest
  node: "",
  kind: "", namespace: "", name: "", // the object whose history is open
  class: "", team: "", state: "",
  group: null, // a label that seems to name racks
  queue: "", resource: "", // of the chart
};
const VIEWS = ["fleet", "work", "queues"];
const REST_MS = 250;

export const chosen = { ...DEFAULTS };
let changed = () => {};
let resting = null;

export function follow(listener) {
  changed = listener;
  addEventListener("popstate", () => read() && changed());
  read();
}

export function choose(changes) {
  pass(changes);
  write();
}

/** For a run of choices, as of a slider, of which only the last is one to go back to. */
export function pass(changes) {
  Object.assign(chosen, changes);
  clearTimeout(resting);
  resting = setTimeout(write, REST_MS);
  changed();
}

/** For a choice that cannot be shown, and so is none to go back to. */
export function amend(changes) {
  Object.assign(chosen, changes);
  stamp();
  changed();
}

/** Opens an object's history, and the node that it is or is on. With null it closes it. */
export function open(subject) {
  const { kind = "", namespace = "", name = "", node } = subject ?? {};
  if (kind === "Queue") return choose({ view: "queues", queue: name });
  const place = kind === "Node" ? name : node;
  choose({ kind, namespace, name, ...(place && { view: "fleet", node: place }) });
}

/** Marks this entry of the tab's history as the present reader's. */
export const stamp = () => history.replaceState({ visit: visit() }, "", address());

/** Leaves nothing of what this token showed, in the page or in its address. */
export function signOut() {
  forgetToken();
  history.replaceState(null, "", location.pathname);
  location.reload();
}

function address() {
  const own = Object.entries(chosen).filter(([name, value]) => value !== DEFAULTS[name]);
  return location.pathname + (own.length ? `#${new URLSearchParams(own)}` : "");
}

function write() {
  clearTimeout(resting);
  if (address() !== location.pathname + location.hash) history.pushState({ visit: visit() }, "", address());
}

/** Returns false if the page is starting anew, as it does for another token. */
function read() {
  clearTimeout(resting);
  const isAnothers = history.state?.visit && history.state.visit !== visit();
  const fragment = isAnothers ? "" : location.hash.slice(1);
  const given = new URLSearchParams(fragment);
  for (const name of Object.keys(DEFAULTS)) chosen[name] = given.get(name) ?? DEFAULTS[name];
  if (!VIEWS.includes(chosen.view)) chosen.view = DEFAULTS.view;
  // A fragment never reaches a server's log. A token must not stay in the address bar either.
  const token = fragment.match(/(?:^|&)token=([^&]*)/)?.[1];
  const isReplaced = token !== undefined && keepToken(token);
  stamp();
  if (isReplaced) location.reload();
  return !isReplaced;
}
