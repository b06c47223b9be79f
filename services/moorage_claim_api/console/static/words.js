// Numbers, times and the names of objects, as every panel spells them.

import { choose, open } from "./address.js";
import { button, h, having } from "./dom.js";

const NUMBERS = new Intl.NumberFormat("en-US", { maximumFractionDigits: 2 });

export const inOrder = new Intl.Collator("en", { numeric: true }).compare;
export const number = (value) => NUMBERS.format(value);
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const kindName = (kind) => (kind === "ResourceClaim" ? "claim" : kind.toLowerCase());
export const path = ({ namespace, name }) => [namespace && h("span.dim", `${namespace}/`), name];
export const about = (subject) => [h("span.dim", `${kindName(subject.kind)} `), path(subject)];
export const dayAndTime = (time) => new Date(time).toISOString().slice(0, 19).replace("T", " ");

/** With its day, unless that is the one on show. */
export function clock(time, shown) {
  const [day, within] = dayAndTime(time).split(" ");
  return dayAndTime(shown ?? 0).startsWith(day) ? within : `${day} ${within}`;
}

/** The server sends null in place of what the reader may not see. */
export const link = (subject) => (subject ? button("link", () => open(subject), about(subject)) : "another team");

/** A cloud's nodes share their domain, so they go by what comes before it, if that has a number. */
export const hostOf = (name) => name.replace(/(?<=\d[^.]*)(\.[a-z][^.]*){2,}$/, "");

export const nodeLink = (name, text = hostOf(name)) =>
  having(button("link", () => open({ kind: "Node", name }), text), { title: name });

export const seqLink = (seq) =>
  having(button("link.dim.end", () => choose({ at: String(seq) }), `#${seq}`), { title: "Go to this moment" });
