// The latest changes, or the history of the object that is open.

import { open } from "./address.js";
import { get } from "./api.js";
import { button, byId, fill, h, ifChanged } from "./dom.js";
import { about, dayAndTime, link, nodeLink, number, path, seqLink } from "./words.js";
import { jobDetails } from "./work.js";

const EVENTS = {
  "pod-placed": "placed on",
  "pod-waiting": "waits",
  "claim-allocated": "allocated",
  "claim-reserved": "reserved",
  "claim-released": "released",
};

export async function showHistory({ seq, time, recent, gang }, { kind, namespace, name }) {
  if (!kind) return ifChanged("history", recent, () => showRecent(recent));
  const subject = { kind, namespace, name };
  const past = await get("history", { ...subject, at: seq }).catch((error) => {
    if (![400, 403].includes(error.status)) throw error;
    return { steps: [], problem: error.message };
  });
  ifChanged("history", [subject, past.steps, past.hasEarlier, past.first, gang], () => showSteps(subject, past, gang && members(gang, time)));
}

function showRecent(recent) {
  const entry = (change) =>
    step(change.event,
      h("div.line",
        h("span",
          link(change),
          ` ${EVENTS[change.event] ?? change.reason ?? change.event} `,
          change.event === "pod-placed" && nodeLink(change.node)),
        seqLink(change.seq)));
  fill(
    byId("history"),
    h("div.title", h("h2", "Latest changes")),
    recent.length ? h("ol.steps.scroll", recent.map(entry)) : h("p.empty", "Choose a pod, node or device to see its history."),
  );
}

function members(gang, time) {
  const member = (pod) => h("li", button("link", () => open(pod), path(pod)), pod.node && h("span.dim", ` on ${pod.node}`));
  return h("div.job", jobDetails(gang, time), h("details", h("summary", "Its pods"), h("ul", gang.pods.map(member))));
}

function showSteps(subject, { steps, hasEarlier, first, problem }, lead) {
  const entry = (each) =>
    step(each.event,
      h("div.line", h("span", each.kind !== subject.kind && [link(each), " "], each.summary), seqLink(each.seq)),
      h("p.dim", `${dayAndTime(each.time)} · ${each.sender}`),
      each.explanation && h("p.why", each.explanation),
      each.cause && h("p.dim", "After ", about(each.cause), ` ${each.cause.summary}, by ${each.cause.sender}`));
  const earlier = hasEarlier ? "For earlier steps, move the slider back." : first && `The history here starts at seq ${number(first)}.`;
  fill(
    byId("history"),
    h("div.title", h("h2", about(subject)), button("link.dim.end", () => open(null), "Close")),
    steps.length || lead
      ? h("div.scroll", lead, h("ol.steps", steps.toReversed().map(entry), earlier && h("li.dim", earlier)))
      : h("p.empty", problem || earlier || "It has no history by this moment."),
  );
}

function step(event, ...children) {
  const element = h("li", children);
  element.classList.add(event);
  return element;
}
