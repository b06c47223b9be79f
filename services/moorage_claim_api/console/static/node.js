// One node as its topology. Pointing at a holder, or choosing it, picks out all that it holds.

import { open } from "./address.js";
import { holderColours, nameOf, OTHER_TEAM } from "./colours.js";
import { button, coloured, fill, h, having, showTip, swatch } from "./dom.js";
import { linkDiagram } from "./links.js";
import { counted, inOrder, link, nodeLink, number, path } from "./words.js";

const UNPUBLISHED = "Held, and no longer published";

export class NodeView {
  #element;
  #holders = {};
  #colours = new Map();
  #parts = new Map(); // each element's holders and tip
  #chosen = []; // holders

  constructor(element) {
    this.#element = element;
    element.addEventListener("mousemove", (event) => showTip(event, this.#point(event.target)));
    element.addEventListener("mouseleave", (event) => showTip(event, this.#point(null)));
    element.addEventListener("focusin", (event) => this.#point(event.target));
    element.addEventListener("focusout", () => this.#point(null));
  }

  /** `misaligned` are the node's badly aligned pods, if the reader has asked for those. */
  show(node, asked, misaligned) {
    this.#parts.clear();
    if (!node) {
      const why = asked.node ? `There is no node ${asked.node} at this moment.` : "No node is chosen.";
      return fill(this.#element, h("p.empty", why));
    }
    this.#holders = node.holders;
    this.#colours = holderColours(node.holders, this.#colours);
    this.#chosen = Object.keys(node.holders).filter((id) => isMeant(node.holders[id], asked));
    const leftOut = [[node.devicesLeftOut, "more device"], [node.podsLeftOut, "more pod"]];
    fill(
      this.#element,
      h("div.title",
        h("h2", nodeLink(node.name, node.name)),
        node.standing && h("span.badge.warning", node.standing),
        node.reservedFor.map((each) => h("span.badge.reserved", "reserved for ", link(each))),
        node.stranded.map(([name, count, lacks]) => h("span.badge.warning", `${count} ${name} stranded: too little ${lacks}`)),
        h("span.dim", summary(node)),
        leftOut.map(([count, noun]) => count && h("span.badge", `${counted(count, noun)} not shown`))),
      h("div.scroll",
        node.faults.map((fault) => h("p.bad", `${fault}.`)),
        node.unpublished.length && h("div.unpublished",
          h("h3", UNPUBLISHED),
          h("div.devices", node.unpublished.map((each) => this.#device(each, each.name)))),
        node.plugins.length && h("div.meters", node.plugins.map((each) => this.#meter(each))),
        h("div.packages", node.packages.map((each) => this.#package(each))),
        node.links.length && linkDiagram(node.links, cardsOf(node).map(named), (...part) => this.#mark(...part)),
        h("ul.holders", Object.keys(node.holders).map((id) => this.#holder(id, misaligned)))),
    );
    this.#point(null);
  }

  #package({ id, zones }) {
    const title = id !== null && h("h3", `Package ${id}`);
    return h("div.package", title, h("div.zones", zones.map((zone) => this.#zone(zone))));
  }

  #zone({ id, cores, meters, roots }) {
    const core = (threads) => h("div.core", threads.map((thread) => this.#cpu(...thread)));
    const root = ({ id, cards }) =>
      h("div.root", id !== null && h("h5", String(id)), h("div.devices", cards.map((each) => this.#card(each))));
    return h("div.zone",
      h("h4", id === null ? "NUMA zone unknown" : `NUMA ${id}`),
      cores.length && h("div.cores", cores.map(core)),
      meters.length && h("div.meters", meters.map((each) => this.#meter(each))),
      roots.length && h("div.roots", roots.map(root)));
  }

  #cpu(id, holder) {
    const element = h(holder === null ? "span.cpu.reserved" : "span.cpu", String(id));
    const about = holder === null ? "not offered" : holder ? this.#label(holder) : "held by no claim";
    return this.#mark(element, holder ? [holder] : [], `CPU ${id}\n${about}`);
  }

  #meter({ resource, total, used, parts }) {
    const isBytes = resource === "memory" || resource.startsWith("hugepages");
    const shown = (amount) => number(isBytes ? Number((amount / 2 ** 30).toFixed(1)) : amount);
    const unit = isBytes ? " GiB" : "";
    const rest = used - parts.reduce((sum, [, amount]) => sum + amount, 0);
    const part = ([holder, amount]) => {
      const tip = `${shown(amount)}${unit} of ${resource}\n${holder ? this.#label(holder) : "other use"}`;
      return this.#part(holder ? [holder] : [], amount / total, tip);
    };
    const bar = h("span.bar", parts.map(part), rest > 0 && part(["", rest]));
    return [h("span", resource), bar, h("span", `${shown(used)} / ${shown(total)}${unit}`)];
  }

  #part(holders, fraction, tip) {
    const element = this.#mark(h("i"), holders, tip);
    element.style.width = `${100 * fraction}%`;
    return element;
  }

  /** Its partitions go without the start of their names, which the card has. */
  #card(card) {
    if (card.devices.length === 1) return this.#device(card.devices[0], card.devices[0].name);
    const { name } = named(card);
    const own = (device) => (device.name.startsWith(`${name}-`) ? device.name.slice(name.length + 1) : device.name);
    const devices = card.devices.toSorted((one, other) => inOrder(one.name, other.name));
    return h("div.partitioned", h("h6", name), h("div.devices", devices.map((each) => this.#device(each, own(each)))));
  }

  #device({ driver, pool, name, parts, standing, facts }, shownName) {
    const subject = { kind: "Device", name: `${driver}/${pool}/${name}` };
    const holders = [...new Set(parts.flatMap(([own]) => own))];
    const taken = parts.reduce((sum, [, part]) => sum + part, 0);
    const isShared = parts.length > 1 || (taken > 0 && taken < 0.9999);
    const names = holders.map((id) => this.#holders[id].name ?? nameOf(id)).join(", ");
    const percent = (part) => `${Math.round(100 * part)}%`;
    const shares = parts.map(([own, part]) => `${percent(part)} ${own.map((id) => this.#label(id)).join(", ")}`);
    const about = Object.entries(facts).map(([fact, value]) => `${fact}: ${value}`);
    const tip = [`${driver}/${name}`, standing === "tainted" && standing, ...shares.slice(0, 8), ...about].filter(Boolean).join("\n");
    const look = isShared ? "shared" : holders.length || standing === "free" ? "" : "blocked";
    const element = button(`device.${look}`, () => open(subject),
      h("b", shownName),
      h("span", isShared ? `${percent(taken)}: ${names}` : names || standing),
      isShared && h("span.bar", parts.map(([own, part]) => this.#part(own, part, tip))));
    return this.#mark(having(element, { "data-key": subject.name }), holders, tip);
  }

  #holder(id, misaligned) {
    const holder = this.#holders[id];
    const claim = (name) => {
      const subject = { kind: "ResourceClaim", namespace: holder.namespace, name };
      return having(button("link.dim.claim", () => open(subject), "claim"), { title: name, "data-key": `${id} ${name}` });
    };
    const badly = misaligned.find(({ pod }) => pod === `${holder.namespace}/${holder.name}`);
    const could = badly && (badly.possible === badly.aligned ? "perhaps apart" : `could be ${badly.possible}`);
    const about = id === OTHER_TEAM ? nameOf(id) : [
      button("link", () => open(holder), path(holder)),
      holder.phase && holder.phase !== "running" && h("span.badge.warning", holder.phase),
      holder.gang && link(holder.gang),
      badly ? h("span.badge.warning", `aligned: ${badly.aligned}, ${could}`) : holder.aligned && h("span.dim", `aligned: ${holder.aligned}`),
      holder.claims.map(claim),
    ];
    const element = h(this.#chosen.includes(id) ? "li.chosen" : "li", swatch(this.#colour(id)), about);
    return this.#mark(element, [id], "");
  }

  #label(id) {
    return id === OTHER_TEAM ? nameOf(id) : `held by ${id}`;
  }

  #colour(id) {
    return this.#colours.get(this.#holders[id].colourOf);
  }

  #mark(element, holders, tip) {
    this.#parts.set(element, { holders, tip });
    if (!holders.length) return element;
    element.classList.add("held");
    element.classList.toggle("leaving", holders.every((id) => this.#holders[id].phase === "terminating"));
    return coloured(element, this.#colour(holders[0]));
  }

  /** Returns the tip of what is pointed at. */
  #point(target) {
    while (target && !this.#parts.has(target)) target = target.parentElement;
    const { holders = [], tip = "" } = this.#parts.get(target) ?? {};
    const picked = holders.length ? holders : this.#chosen;
    for (const [element, part] of this.#parts) {
      element.classList.toggle("faded", picked.length > 0 && !part.holders.some((id) => picked.includes(id)));
    }
    return tip;
  }
}

function isMeant(holder, { kind, namespace, name }) {
  const names = { Gang: [holder.gang?.name], ResourceClaim: holder.claims, [holder.kind]: [holder.name] };
  return holder.namespace === namespace && Object.hasOwn(names, kind) && names[kind].includes(name);
}

const zonesOf = (node) => node.packages.flatMap((each) => each.zones);
const cardsOf = (node) => zonesOf(node).flatMap((zone) => zone.roots).flatMap((root) => root.cards);

/** A card goes by the words with which all of its devices' names start, if those tell it apart. */
function named({ id, devices }) {
  const [first, ...others] = devices.map((each) => each.name.split("-"));
  const differing = first.findIndex((word, index) => others.some((words) => words[index] !== word));
  const common = differing < 0 ? first : first.slice(0, differing);
  const name = !others.length || /\d/.test(common.join()) ? common.join("-") : id;
  return { id, name, holders: devices.flatMap((each) => each.parts.flatMap(([own]) => own)) };
}

function summary(node) {
  const zones = zonesOf(node);
  const known = (places) => places.filter(({ id }) => id !== null).length;
  const counts = [
    [known(node.packages), "package"],
    [known(zones), "NUMA zone"],
    [known(zones.flatMap((zone) => zone.roots)), "PCIe root"],
    [cardsOf(node).flatMap((card) => card.devices).length + node.plugins.reduce((sum, each) => sum + each.total, 0), "device"],
    [zones.flatMap((zone) => zone.cores.flat()).length, "CPU"],
  ];
  const parts = counts.filter(([count]) => count).map((each) => counted(...each));
  return parts.join(" · ") || "It publishes no devices and no topology.";
}
