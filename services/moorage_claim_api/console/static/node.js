// One node as its topology. Pointing at a holder picks out all that it holds.

import { holderColours, nameOf, OTHER_TEAM } from "./colours.js";
import { button, coloured, counted, fill, h, number, path, showTip, swatch } from "./dom.js";

export class NodeView {
  #element;
  #open;
  #holders = {};
  #colours = new Map();
  #parts = new Map(); // each element's holders and tip

  constructor(element, open) {
    this.#element = element;
    this.#open = open;
    element.addEventListener("mousemove", (event) => this.#point(event, event.target));
    element.addEventListener("mouseleave", (event) => this.#point(event, null));
  }

  show(node, name) {
    this.#parts.clear();
    if (!node) {
      const why = name ? `There is no node ${name} at this moment.` : "There are no nodes yet.";
      return fill(this.#element, h("p.empty", why));
    }
    this.#holders = node.holders;
    this.#colours = holderColours(node.holders, this.#colours);
    const leftOut = [[node.devicesLeftOut, "more device"], [node.podsLeftOut, "more pod"]];
    fill(
      this.#element,
      h("div.title",
        h("h2", button("link", () => this.#open({ kind: "Node", name }), name)),
        node.standing && h("span.badge.warning", node.standing),
        h("span.dim", summary(node)),
        leftOut.map(([count, noun]) => count && h("span.badge", `${counted(count, noun)} not shown`))),
      h("div.scroll",
        h("div.packages", node.packages.map((each) => this.#package(each))),
        h("ul.holders", Object.keys(node.holders).map((id) => this.#holder(id)))),
    );
  }

  #package({ id, zones }) {
    const title = id !== null && h("h3", `Package ${id}`);
    return h("div.package", title, h("div.zones", zones.map((zone) => this.#zone(zone))));
  }

  #zone({ id, cores, meters, roots }) {
    const core = (threads) => h("div.core", threads.map((thread) => this.#cpu(...thread)));
    const root = ({ id, devices }) =>
      h("div.root", id !== null && h("h5", String(id)), h("div.devices", devices.map((each) => this.#device(each))));
    return h("div.zone",
      h("h4", id === null ? "NUMA zone unknown" : `NUMA ${id}`),
      cores.length && h("div.cores", cores.map(core)),
      meters.length && h("div.meters", meters.map((each) => this.#meter(each))),
      roots.length && h("div.roots", roots.map(root)));
  }

  #cpu(id, holder) {
    const element = h(holder === null ? "span.cpu.reserved" : "span.cpu", String(id));
    const about = holder === null ? "not offered" : holder ? this.#label(holder) : "held by no claim";
    return this.#held(element, holder ? [holder] : [], `CPU ${id}\n${about}`);
  }

  #meter({ resource, total, used, parts }) {
    const isBytes = resource === "memory" || resource.startsWith("hugepages");
    const shown = (amount) => number(isBytes ? Number((amount / 2 ** 30).toFixed(1)) : amount);
    const unit = isBytes ? " GiB" : "";
    const rest = used - parts.reduce((sum, [, amount]) => sum + amount, 0);
    const part = ([holder, amount]) => {
      const tip = `${shown(amount)}${unit} of ${resource}\n${holder ? this.#label(holder) : "other use"}`;
      const element = this.#held(h("i"), holder ? [holder] : [], tip);
      element.style.width = `${(100 * amount) / total}%`;
      return element;
    };
    const bar = h("span.bar", parts.map(part), rest > 0 && part(["", rest]));
    return [h("span", resource), bar, h("span", `${shown(used)} / ${shown(total)}${unit}`)];
  }

  #device({ driver, pool, name, holders, isTainted, facts }) {
    const open = () => this.#open({ kind: "Device", name: `${driver}/${pool}/${name}` });
    const names = holders.map((id) => this.#holders[id].name ?? nameOf(id));
    const standing = names.join(", ") || (isTainted ? "tainted" : "free");
    const element = button(isTainted ? "device.tainted" : "device", open, h("b", name), h("span", standing));
    const about = Object.entries(facts).map(([fact, value]) => `${fact}: ${value}`);
    const labels = holders.slice(0, 8).map((id) => this.#label(id));
    return this.#held(element, holders, [`${driver}/${name}`, ...labels, ...about].join("\n"));
  }

  #holder(id) {
    const holder = this.#holders[id];
    const claim = (name) => {
      const open = () => this.#open({ kind: "ResourceClaim", namespace: holder.namespace, name });
      return Object.assign(button("link.dim.claim", open, "claim"), { title: name });
    };
    const about = id === OTHER_TEAM ? nameOf(id) : [
      button("link", () => this.#open(holder), path(holder)),
      holder.aligned && h("span.dim", `aligned: ${holder.aligned}`),
      holder.claims.map(claim),
    ];
    return this.#held(h("li", swatch(this.#colours.get(id)), about), [id], "");
  }

  #label(id) {
    return id === OTHER_TEAM ? nameOf(id) : `held by ${id}`;
  }

  #held(element, holders, tip) {
    this.#parts.set(element, { holders, tip });
    if (!holders.length) return element;
    const share = 100 / holders.length;
    const bands = holders.map((id, i) => `${this.#colours.get(id)} ${i * share}% ${(i + 1) * share}%`);
    element.classList.add("held");
    return coloured(element, `linear-gradient(90deg, ${bands.join(", ")})`);
  }

  #point(event, target) {
    while (target && !this.#parts.has(target)) target = target.parentElement;
    const { holders = [], tip = "" } = this.#parts.get(target) ?? {};
    showTip(event, tip);
    for (const [element, part] of this.#parts) {
      const isOther = holders.length > 0 && !part.holders.some((id) => holders.includes(id));
      element.classList.toggle("faded", isOther);
    }
  }
}

function summary({ packages }) {
  const zones = packages.flatMap((each) => each.zones);
  const roots = zones.flatMap((zone) => zone.roots);
  const known = (places) => places.filter(({ id }) => id !== null).length;
  const counts = [
    [known(packages), "package"],
    [known(zones), "NUMA zone"],
    [known(roots), "PCIe root"],
    [roots.flatMap((root) => root.devices).length, "device"],
    [zones.flatMap((zone) => zone.cores.flat()).length, "CPU"],
  ];
  const parts = counts.filter(([count]) => count).map((each) => counted(...each));
  return parts.join(" · ") || "It publishes no devices and no topology.";
}
