// The box that finds an object by its name. Of several that fit, the reader chooses.

import { chosen, open } from "./address.js";
import { latestOnly } from "./api.js";
import { button, byId, fill, h, onSubmit } from "./dom.js";
import { about } from "./words.js";

const find = latestOnly("find");
let hidden = null; // what was found, until the page has scrolled to it

function take(subject) {
  byId("wanted").focus();
  fill(byId("found"));
  hidden = subject;
  open(subject);
}

/** On a narrow screen the panels are below each other, and most are out of view. */
export function revealFound() {
  if (!hidden) return;
  const panel = hidden.kind === "Queue" ? "chart" : hidden.node ? "node" : "history";
  const holder = byId(panel).querySelector(".holders .chosen");
  byId(panel).scrollIntoView({ block: "nearest" });
  holder?.scrollIntoView({ block: "nearest" });
  hidden = null;
}

onSubmit("find", async () => {
  const text = byId("wanted").value.trim();
  if (!text) return;
  const answer = await find({ text, at: chosen.at });
  if (!answer) return;
  const { found = [], problem } = answer;
  if (found.length === 1) return take(found[0]);
  const choice = (each) =>
    h("li", button("link", () => take(each), about(each), each.node && each.kind !== "Node" && h("span.dim", ` on ${each.node}`)));
  fill(byId("found"), found.length ? h("ul", found.map(choice)) : problem ?? `Nothing is named ${text} at this moment.`);
});
byId("wanted").addEventListener("input", () => fill(byId("found")));
byId("find").addEventListener("keydown", ({ key }) => {
  if (key !== "Escape") return;
  byId("wanted").focus();
  fill(byId("found"));
});
addEventListener("click", ({ target }) => byId("find").contains(target) || fill(byId("found")));
