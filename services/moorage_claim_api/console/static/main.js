// What the reader has chosen, and one loop that makes the page show it.

import { forgetToken, get, hasToken, keepToken, Refused, takeTokenFromAddress } from "./api.js";
import { byId, number } from "./dom.js";
import { FleetMap } from "./map.js";
import { NodeView } from "./node.js";
import { showHistory, showRecent, showTotals, showWaiting } from "./panels.js";

const POLL_MS = 1000;
const DAY_MS = 86_400_000;
const FRAME_MS = 100;
const FRAMES = 300; // in which Play goes through the whole ledger

const chosen = { at: "", node: "", subject: null }; // no `at` means the latest
let view = null;
let isLoading = false;
let isStale = false;
let player = null;
const drawn = new Map();

const slider = byId("slider");
const map = new FleetMap(byId("map"), byId("ring"), (name) => open({ kind: "Node", name }));
const nodeView = new NodeView(byId("node"), open);

function open(subject) {
  const { kind, namespace = "", name } = subject ?? {};
  chosen.subject = subject && { kind, namespace, name };
  if (kind === "Node") chosen.node = name;
  refresh();
}

function goTo(at) {
  chosen.at = typeof at === "number" && view ? Math.max(view.first, Math.min(view.last, at)) : at;
  refresh();
}

/** One request at a time: while the slider is dragged, the places in between are skipped. */
async function refresh() {
  isStale = true;
  if (isLoading) return;
  isLoading = true;
  try {
    while (isStale) {
      isStale = false;
      await load({ ...chosen });
    }
    byId("problem").textContent = "";
  } catch (error) {
    isStale = error.status !== 400; // which asking again would not mend
    if (!isStale) chosen.at = view?.seq ?? "";
    complain(error);
  } finally {
    isLoading = false;
  }
}

async function load({ at, node, subject }) {
  view = await get("view", { at, node, revision: view?.revision ?? "" });
  map.update(view);
  if (!chosen.node && map.names.length) {
    chosen.node = map.names.find((name) => map.tiles.get(name).pods) ?? map.names[0];
    isStale = true;
  }
  if (at !== "" && chosen.at === at) chosen.at = view.seq;
  showTotals(view, map);
  map.draw(node);
  showPlace();
  ifChanged("node", [view.node, node], () => nodeView.show(view.node, node));
  ifChanged("waiting", [view.waiting, view.podsWaiting, Math.floor(view.time / DAY_MS)], () => showWaiting(view, open));
  if (!subject) return ifChanged("history", view.recent, () => showRecent(view, open, goTo));
  const past = await get("history", { ...subject, at: view.seq }).catch((error) => {
    if (![400, 403].includes(error.status)) throw error;
    return { steps: [], problem: error.message };
  });
  ifChanged("history", [subject, past.steps], () => showHistory(subject, past, open, goTo));
}

/** Drawing a panel again would lose the reader's selection and focus. */
function ifChanged(panel, content, draw) {
  const text = JSON.stringify(content);
  if (drawn.get(panel) !== text) draw();
  drawn.set(panel, text);
}

function showPlace() {
  const { first, last, seq, time, isLive } = view;
  Object.assign(slider, { min: first, max: last });
  slider.value = typeof chosen.at === "number" ? chosen.at : seq;
  slider.style.setProperty("--done", `${(100 * (slider.value - first)) / (last - first || 1)}%`);
  byId("place").textContent = `seq ${number(seq)} of ${number(last)}`;
  if (document.activeElement !== byId("moment")) {
    byId("moment").value = time ? `${new Date(time).toISOString().slice(0, 19).replace("T", " ")} UTC` : "";
  }
  byId("latest").textContent = isLive ? "● Live" : "End";
  byId("latest").setAttribute("aria-pressed", chosen.at === "");
}

function complain(error) {
  if (error.status === 401) {
    forgetToken();
    byId("refused").textContent = "That token was refused.";
    return start();
  }
  const isUnreachable = !(error instanceof Refused);
  byId("problem").textContent = isUnreachable ? "The server cannot be reached. Trying again." : error.message;
  if (isUnreachable) console.warn(error);
}

async function poll() {
  try {
    if (!hasToken() || document.hidden || isLoading) return;
    if (isStale || !view) return await refresh();
    if (!view.isLive) return;
    view.last = (await get("span")).last;
    if (chosen.at === "" && view.last !== view.seq) await refresh();
    else showPlace();
  } catch (error) {
    isStale = true;
    complain(error);
  } finally {
    setTimeout(poll, POLL_MS);
  }
}

function setPlaying(isPlaying) {
  clearInterval(player);
  player = null;
  byId("play").textContent = isPlaying ? "Pause" : "Play";
  if (!isPlaying || !view) return;
  if (view.seq === view.last) goTo(view.first);
  player = setInterval(() => {
    if (isLoading) return;
    if (view.seq === view.last) jump("");
    else goTo(view.seq + Math.ceil((view.last - view.first) / FRAMES));
  }, FRAME_MS);
}

function jump(at) {
  setPlaying(false);
  goTo(at);
}

function find(text) {
  const parts = text.split("/");
  if (parts.length === 1) {
    return open({ kind: "Node", name: map.tiles.has(text) ? text : map.names.find((name) => name.includes(text)) ?? text });
  }
  const kind = parts.length > 2 && parts[0] === "claim" ? "ResourceClaim" : "Pod";
  open({ kind, namespace: parts.at(-2), name: parts.at(-1) });
}

function start() {
  byId("sign-in").hidden = hasToken();
  byId("console").hidden = !hasToken();
  if (view) view.revision = ""; // another token may see other things
  if (hasToken()) refresh();
}

function onSubmit(id, action) {
  byId(id).addEventListener("submit", (event) => {
    event.preventDefault();
    action();
  });
}

onSubmit("sign-in", () => {
  keepToken(byId("token").value);
  byId("token").value = "";
  start();
});
onSubmit("find", () => byId("wanted").value.trim() && find(byId("wanted").value.trim()));
slider.addEventListener("input", () => jump(slider.value === slider.max ? "" : slider.valueAsNumber));
byId("back").addEventListener("click", () => jump(slider.valueAsNumber - 1));
byId("forward").addEventListener("click", () => jump(slider.valueAsNumber + 1));
byId("latest").addEventListener("click", () => jump(""));
byId("play").addEventListener("click", () => setPlaying(!player));
byId("moment").addEventListener("change", ({ target }) => {
  target.blur();
  // The whole of a second that was typed, as it is shown without its fraction.
  jump(target.value.trim().replace(/^(\S+) (\d\d:\d\d:\d\d)( UTC)?$/, "$1T$2.999Z"));
});
byId("sign-out").addEventListener("click", () => {
  forgetToken();
  location.reload();
});
addEventListener("hashchange", () => takeTokenFromAddress() && start());

takeTokenFromAddress();
start();
poll();
