// One loop that makes the page show what the reader has chosen, and one that watches the server.

import { amend, choose, chosen, follow, signOut, stamp } from "./address.js";
import { forgetToken, get, hasToken, keepToken, Refused, visit } from "./api.js";
import { byId, onSubmit } from "./dom.js";
import { revealFound } from "./find.js";
import { defaultNode, showFleet } from "./fleet.js";
import { showHistory } from "./history.js";
import { showQueues } from "./queues.js";
import { refuseMoment, showPlace, showProblem, whenReady } from "./time.js";
import { showTotals } from "./totals.js";
import { showWaiting, showWork } from "./work.js";

const POLL_MS = 1000;
const PATIENCE_MS = 3000; // for the cheapest request, before the page says that it is cut off
const SLOW_MS = 1500; // for a view, before the page says that it shows an older one
const LOST_TOUCH = "The server has lost touch with the ledger";

let view = null;
let revision = ""; // of the map's tiles
let isLoading = false;
let isStale = false;
let isStamped = false;

/** One request at a time: while the slider is dragged, the places in between are skipped. */
async function refresh() {
  isStale = true;
  if (isLoading || !hasToken()) return;
  isLoading = true;
  try {
    while (isStale) {
      isStale = false;
      const slow = setTimeout(() => byId("console").setAttribute("aria-busy", true), SLOW_MS);
      await load({ ...chosen }).finally(() => clearTimeout(slow));
      byId("console").removeAttribute("aria-busy");
    }
    revealFound();
  } catch (error) {
    isStale = true;
    if (error.status !== 400 || !chosen.at) return complain(error);
    refuseMoment(`That moment cannot be shown: ${error.message}.`);
    amend({ at: "" });
  } finally {
    isLoading = false;
  }
}

async function load(asked) {
  view = await get("view", { ...asked, revision });
  if (!isStamped) stamp();
  isStamped = true;
  showFrame(asked);
  showTotals(view, asked);
  showWaiting(view);
  if (asked.view === "fleet") {
    revision = view.revision;
    showFleet(view, asked);
    if (!chosen.node && (chosen.node = defaultNode())) isStale = true;
  }
  showPlace(view);
  showProblem(problemOf(view));
  await Promise.all([
    showHistory(view, asked),
    asked.view === "work" && showWork(view, asked),
    asked.view === "queues" && showQueues(view, asked),
  ]);
}

function showFrame(asked) {
  byId("console").dataset.view = asked.view;
  for (const tab of document.querySelectorAll("nav button")) {
    tab.setAttribute("aria-pressed", tab.dataset.view === asked.view);
  }
}

const problemOf = ({ isBehind }) => (isBehind ? `${LOST_TOUCH}.` : "");

function complain(error) {
  if (error.status === 401) {
    if (visit()) return signOut();
    forgetToken();
    byId("refused").textContent = "That token was refused.";
    return start();
  }
  showProblem(error.status === 503 ? `${LOST_TOUCH}: ${error.message}` : error.message);
  if (!(error instanceof Refused)) throw error;
}

/** It goes on beside a view that takes long, so a server that is busy is told from one that is gone. */
async function poll() {
  try {
    if (!hasToken() || document.hidden) return;
    const span = await get("span", {}, AbortSignal.timeout(PATIENCE_MS));
    if (isLoading) return;
    if (isStale || !view || (chosen.at === "" && span.last !== view.seq)) return void refresh();
    showPlace(Object.assign(view, span));
    showProblem(problemOf(span));
  } catch (error) {
    complain(error);
  } finally {
    setTimeout(poll, POLL_MS);
  }
}

function start() {
  byId("sign-in").hidden = hasToken();
  byId("console").hidden = !hasToken();
  if (hasToken()) refresh();
  else byId("token").focus();
}

onSubmit("sign-in", () => {
  keepToken(byId("token").value);
  byId("token").value = "";
  start();
});
byId("sign-out").addEventListener("click", signOut);
for (const tab of document.querySelectorAll("nav button")) {
  tab.addEventListener("click", () => choose({ view: tab.dataset.view }));
}

whenReady(() => !isLoading);
follow(start);
start();
poll();
