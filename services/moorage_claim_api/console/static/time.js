// The place in the ledger: the slider, Play, a typed moment, and whether the page is up to date.

import { choose, chosen, pass } from "./address.js";
import { latestOnly } from "./api.js";
import { byId, onSubmit } from "./dom.js";
import { dayAndTime, number } from "./words.js";

const FRAME_MS = 100;
const FRAMES = 300; // in which Play goes through the whole ledger

const [slider, moment, latest] = ["slider", "moment", "latest"].map(byId);
const readMoment = latestOnly("moment");
let shown = null;
let heardAt = null;
let problem = "";
let player = null;
let isReady = () => true;

/** Play waits for this before each of its steps. */
export function whenReady(condition) {
  isReady = condition;
}

export function showPlace(view) {
  const { first, last, seq, time } = (shown = view);
  Object.assign(slider, { min: first, max: last });
  slider.value = /^\d+$/.test(chosen.at) ? chosen.at : seq;
  slider.style.setProperty("--done", `${(100 * (slider.value - first)) / (last - first || 1)}%`);
  const text = time ? `${dayAndTime(time)} UTC` : "";
  const isTyping = document.activeElement === moment; // so the box keeps what was typed
  byId("place").textContent = `seq ${number(seq)} of ${number(last)}${isTyping && text ? `, ${text}` : ""}`;
  slider.setAttribute("aria-valuetext", `seq ${seq}, ${text}`);
  if (!isTyping) moment.value = text;
  showLatest();
}

/** An empty text says that the server has just answered, and is up to date. */
export function showProblem(text) {
  problem = text;
  if (!text) heardAt = Date.now();
  const age = heardAt ? ` This page was last up to date at ${dayAndTime(heardAt).slice(11)} UTC.` : "";
  const said = text && `${text.replace(/\.?$/, ".")}${age} Trying again.`;
  if (byId("problem").textContent !== said) byId("problem").textContent = said;
  showLatest();
}

export function refuseMoment(text) {
  byId("bad-moment").textContent = text;
  moment.setAttribute("aria-invalid", Boolean(text));
}

function showLatest() {
  const isFollowing = chosen.at === "";
  latest.textContent = problem ? "Stale" : !shown?.isLive ? "End" : isFollowing ? "● Live" : "Go live";
  latest.classList.toggle("stale", Boolean(problem));
  latest.setAttribute("aria-pressed", isFollowing && !problem);
}

const within = (seq) => String(Math.max(shown.first, Math.min(shown.last, seq)));

function setPlaying(isPlaying) {
  clearInterval(player);
  player = null;
  byId("play").textContent = isPlaying ? "Pause" : "Play";
  if (!isPlaying || !shown) return;
  if (shown.seq === shown.last) pass({ at: within(0) });
  player = setInterval(() => {
    if (!isReady()) return;
    if (shown.seq === shown.last) jump("");
    else pass({ at: within(shown.seq + Math.ceil((shown.last - shown.first) / FRAMES)) });
  }, FRAME_MS);
}

function jump(at, how = choose) {
  setPlaying(false);
  refuseMoment("");
  how({ at });
}

/** The server reads the text as the command line does. One that it refuses changes nothing. */
export async function goTo(text) {
  const answer = text ? await readMoment({ text }) : { seq: "" };
  if (answer?.problem) refuseMoment(answer.problem);
  else if (answer) jump(String(answer.seq));
}

const step = (by) => shown && jump(within(slider.valueAsNumber + by), pass);

slider.addEventListener("input", () => jump(slider.value === slider.max ? "" : slider.value, pass));
byId("back").addEventListener("click", () => step(-1));
byId("forward").addEventListener("click", () => step(1));
byId("play").addEventListener("click", () => setPlaying(!player));
latest.addEventListener("click", () => jump(""));
moment.addEventListener("blur", () => refuseMoment(""));
onSubmit("go-to", () => goTo(moment.value.trim()));
addEventListener("popstate", () => {
  setPlaying(false);
  refuseMoment("");
});
