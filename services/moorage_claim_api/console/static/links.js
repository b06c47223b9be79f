// The links between a node's GPUs, as arcs over one row of them. A stronger link is thicker.

import { h, svg } from "./dom.js";
import { counted } from "./words.js";

const STEP = 76;
const BOX = 22;

/** `cards` are in the order of the node's drawing, and `mark` ties an element to a card's holders. */
export function linkDiagram(links, cards, mark) {
  const linked = new Set(links.flatMap(([one, other]) => [one, other]));
  const row = cards.filter((card) => linked.has(card.id));
  const places = new Map(row.map((card, index) => [card.id, index]));
  const middle = (id) => (places.get(id) + 0.5) * STEP;
  const rise = (one, other) => 12 * Math.abs(places.get(one) - places.get(other)) ** 0.8;
  const base = 4 + Math.max(...links.map(([one, other]) => rise(one, other)));
  const strongest = Math.max(...links.map(([, , strength]) => strength));
  const arc = ([one, other, strength]) => {
    const [from, to] = [one, other].map((id) => row[places.get(id)]);
    const d = `M${middle(one)} ${base}Q${(middle(one) + middle(other)) / 2} ${base - 2 * rise(one, other)} ${middle(other)} ${base}`;
    const element = svg("path", { class: "gpu-link", d, "stroke-width": 0.5 + (2.5 * strength) / strongest });
    const shared = from.holders.filter((id) => to.holders.includes(id));
    return mark(element, shared, `${from.name} to ${to.name}\n${Math.round((100 * strength) / strongest)}% of the strongest link`);
  };
  const box = (card) => mark(
    svg("g", {},
      svg("rect", { x: middle(card.id) - STEP / 2 + 3, y: base, width: STEP - 6, height: BOX, rx: 5 }),
      svg("text", { x: middle(card.id), y: base + 15 }, card.name.length > 10 ? `…${card.name.slice(-9)}` : card.name)),
    card.holders, card.name);
  const size = { width: row.length * STEP, height: base + BOX + 1, viewBox: `0 0 ${row.length * STEP} ${base + BOX + 1}` };
  const title = `${counted(links.length, "link")} between GPUs`;
  return h("div.links", h("h3", title), svg("svg", { ...size, role: "img", "aria-label": title }, links.map(arc), row.map(box)));
}
