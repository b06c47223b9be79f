// The fleet's nodes, in their groups, on a canvas that stays in place while the map scrolls.

import { nameOf } from "./colours.js";
import { showTip } from "./dom.js";
import { byOwner, drawTile, FONT, isTiny, outline, shortened, stockOf } from "./tile.js";
import { counted, inOrder, number } from "./words.js";

// The width and height of a tile with its gap. The largest with which all nodes fit is taken.
const SIZES = [[240, 120], [180, 92], [140, 70], [112, 54], [92, 44], [88, 37], [72, 28], [54, 24], [40, 20], [28, 15], [20, 12], [14, 9], [10, 7], [8, 5]];
const LEAST_IN_GROUPS = 28; // below this, groups have to scroll anyway
const HEADING = 17;
const GROUP_WIDTH = 112; // at least, for its heading
const GROUP_GAP = 10;
const UNLABELLED = "(no label)";

export class FleetMap {
  names = []; // as they are laid out
  #frame;
  #canvas;
  #tiles = [];
  #style = { label: "", order: [], team: "", node: "" };
  #boxes = [];
  #headings = [];

  /** `choose` is called for a click on a node, and `step` for an arrow key. */
  constructor(frame, choose, step) {
    this.#frame = frame;
    this.#canvas = frame.querySelector("canvas");
    new ResizeObserver(() => this.show(this.#tiles, this.#style)).observe(frame);
    frame.addEventListener("scroll", () => this.#draw());
    this.#canvas.addEventListener("click", (event) => this.#under(event) && choose(this.#under(event).name));
    this.#canvas.addEventListener("mousemove", (event) => showTip(event, this.#about(this.#under(event))));
    this.#canvas.addEventListener("mouseleave", (event) => showTip(event, ""));
    frame.addEventListener("keydown", (event) => {
      const next = this.#beside(event.key);
      if (!next) return;
      event.preventDefault();
      this.show(this.#tiles, { ...this.#style, node: next.tile.name });
      step(next.tile.name);
    });
  }

  /** The style has the label that groups them, the classes to draw by preference, and what is chosen. */
  show(tiles, style) {
    const isOtherNode = style.node !== this.#style.node;
    [this.#tiles, this.#style] = [tiles, style];
    const { clientWidth, clientHeight } = this.#frame;
    if (!clientWidth) return;
    const groups = grouped(tiles, style.label);
    const sizes = SIZES.filter(([width]) => !style.label || groups.length < 20 || width >= LEAST_IN_GROUPS);
    const size = sizes.find((each) => flowed(groups, each, clientWidth).height <= clientHeight) ?? sizes.at(-1);
    const { places, height } = flowed(groups, size, clientWidth);
    this.#headings = places.filter((place) => place.title);
    this.#boxes = places.flatMap((place) => boxesOf(place, size));
    this.names = this.#boxes.map((box) => box.tile.name);
    this.#canvas.parentElement.style.height = `${Math.max(height, clientHeight)}px`;
    if (isOtherNode) this.#reveal(this.#chosen());
    this.#draw();
  }

  get hasTinyTiles() {
    return this.#boxes.length > 0 && isTiny(this.#boxes[0]);
  }

  #chosen() {
    return this.#boxes[this.names.indexOf(this.#style.node)];
  }

  #reveal(box) {
    const { scrollTop, clientHeight } = this.#frame;
    if (box && (box.y < scrollTop || box.y + box.h > scrollTop + clientHeight)) this.#frame.scrollTop = box.y - clientHeight / 2;
  }

  #draw() {
    const { clientWidth, clientHeight, scrollTop } = this.#frame;
    Object.assign(this.#canvas, { width: clientWidth * devicePixelRatio, height: clientHeight * devicePixelRatio });
    Object.assign(this.#canvas.style, { width: `${clientWidth}px`, height: `${clientHeight}px` });
    const pen = this.#canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.translate(0, -scrollTop);
    pen.font = FONT;
    const isInView = ({ y, h = HEADING }) => y + h > scrollTop && y < scrollTop + clientHeight;
    for (const place of this.#headings.filter(isInView)) drawHeading(pen, place, this.#style.order[0]);
    for (const box of this.#boxes.filter(isInView)) drawTile(pen, box.tile, box, this.#style);
    const box = this.#chosen();
    if (box) outline(pen, { x: box.x - 1, y: box.y - 1, w: box.w + 2, h: box.h + 2 }, "white", 2);
    if (this.#boxes.length) return;
    pen.fillStyle = "#8fa1c0";
    pen.fillText("No node is to be shown.", 2, 16);
  }

  #under({ offsetX: x, offsetY }) {
    const y = offsetY + this.#frame.scrollTop;
    return this.#boxes.find((box) => x >= box.x - 1 && x <= box.x + box.w && y >= box.y - 1 && y <= box.y + box.h)?.tile;
  }

  #beside(key) {
    const from = this.#chosen();
    const along = { ArrowLeft: -1, ArrowRight: 1 }[key];
    const down = { ArrowUp: -1, ArrowDown: 1 }[key];
    if (!along && !down) return { Home: this.#boxes[0], End: this.#boxes.at(-1) }[key];
    if (!from) return this.#boxes[0];
    if (along) return this.#boxes[this.#boxes.indexOf(from) + along];
    const distance = (box) => Math.abs(box.y - from.y) + 4 * Math.abs(box.x - from.x);
    const beyond = this.#boxes.filter((box) => (box.y - from.y) * down > 0);
    return beyond.reduce((best, box) => (distance(box) < distance(best) ? box : best), beyond[0]);
  }

  #about(tile) {
    if (!tile) return "";
    const { label, order } = this.#style;
    return [
      tile.name,
      tile.group !== null && `${label}: ${tile.group}`,
      tile.standing,
      tile.isReserved && "reserved for a job that waits",
      ...tile.stocks.map((each) => `${each.name}: ${each.usable} free of ${each.total}`),
      ...byOwner(stockOf(tile, order)?.runs ?? []).map(([owner, count]) => `  ${nameOf(owner)}: ${number(count)}`),
      tile.unpublished.length && `${tile.unpublished.length} held, and no longer published`,
      tile.cpus && `${tile.cpusUsed} of ${tile.cpus} CPUs held`,
      counted(tile.pods.reduce((sum, [, count]) => sum + count, 0), "pod"),
    ].filter(Boolean).join("\n");
  }
}

function grouped(tiles, label) {
  if (!label) return [{ title: "", tiles }];
  const groups = new Map();
  for (const tile of tiles) {
    const title = tile.group === null ? UNLABELLED : tile.group || "(empty)";
    if (!groups.has(title)) groups.set(title, { title, tiles: [] });
    groups.get(title).tiles.push(tile);
  }
  const isLast = ({ title }) => title === UNLABELLED;
  return [...groups.values()].sort((one, other) => isLast(one) - isLast(other) || inOrder(one.title, other.title));
}

/** Sets the groups side by side in equal columns, in the way that takes the least height. */
function flowed(groups, [across, down], room) {
  const most = Math.max(1, Math.min(groups.length, Math.floor(room / (Math.max(across, GROUP_WIDTH) + GROUP_GAP))));
  const ways = Array.from({ length: most }, (_, index) => {
    const width = Math.floor((room - 2 + GROUP_GAP) / (index + 1));
    const columns = Math.max(1, Math.floor((width - GROUP_GAP) / across));
    const places = [];
    let [top, height] = [2, 0];
    groups.forEach(({ title, tiles }, nth) => {
      const column = nth % (index + 1);
      if (nth && !column) top = height + GROUP_GAP / 2;
      places.push({ title, tiles, columns, x: 2 + column * width, y: top, w: Math.min(columns * across, Math.max(GROUP_WIDTH, tiles.length * across)) });
      height = Math.max(height, top + (title ? HEADING : 0) + Math.ceil(tiles.length / columns) * down);
    });
    return { places, height };
  });
  return ways.reduce((best, way) => (way.height < best.height ? way : best));
}

function boxesOf({ title, tiles, columns, x, y }, [across, down]) {
  const gap = across > 60 ? 5 : across > 18 ? 3 : 1;
  return tiles.map((tile, index) => ({
    tile,
    x: x + (index % columns) * across,
    y: y + (title ? HEADING : 0) + Math.floor(index / columns) * down,
    w: across - gap,
    h: down - gap,
  }));
}

function drawHeading(pen, { title, tiles, x, y, w }, deviceClass) {
  const stocks = tiles.map((tile) => stockOf(tile, [deviceClass])).filter(Boolean);
  const free = stocks.reduce((sum, stock) => sum + stock.usable, 0);
  const count = stocks.length ? `${number(free)} free` : "";
  const name = shortened(pen, title, w - pen.measureText(count).width - 8);
  pen.fillStyle = "#e4ecfa";
  pen.fillText(name, x, y + 11);
  pen.fillStyle = free ? "#3ddbc0" : "#8fa1c0";
  pen.fillText(count, x + pen.measureText(name).width + 6, y + 11);
}
