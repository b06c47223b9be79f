// The fleet on a canvas: a tile for each node, and in it a cell for each device while they fit.

import { FREE, nameOf, teamColour } from "./colours.js";
import { counted, showTip } from "./dom.js";

const MAX_WIDTH = 190;
const ASPECT = 1.7;
const CPU_COLOUR = "#c9d6ee";
const STANDING_COLOURS = { cordoned: "#ffb454", "not ready": "#ff7b8a" };
const inOrder = new Intl.Collator("en", { numeric: true }).compare;

export class FleetMap {
  tiles = new Map();
  names = [];
  #canvas;
  #ring;
  #shape = "";
  #drawn = [];
  #chosen = "";
  #grid = { columns: 1, width: 1, height: 1 };

  constructor(canvas, ring, choose) {
    this.#ring = ring;
    this.#canvas = canvas;
    new ResizeObserver(() => this.draw(this.#chosen)).observe(canvas);
    canvas.addEventListener("click", (event) => this.#under(event) && choose(this.#under(event)));
    canvas.addEventListener("mousemove", (event) => showTip(event, this.#about(this.#under(event))));
    canvas.addEventListener("mouseleave", (event) => showTip(event, ""));
    canvas.addEventListener("keydown", (event) => {
      const { columns } = this.#grid;
      const by = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[event.key];
      const next = this.names[this.names.indexOf(this.#chosen) + by];
      if (!next) return;
      event.preventDefault();
      choose(next);
    });
  }

  update({ tiles, isWhole }) {
    let isSameNodes = !isWhole;
    if (isWhole) this.tiles.clear();
    for (const [name, tile] of Object.entries(tiles)) {
      isSameNodes &&= Boolean(tile) && this.tiles.has(name);
      if (tile) {
        const [standing, runs, cpusUsed, cpus, pods] = tile;
        const devices = runs.reduce((sum, [, count]) => sum + count, 0);
        this.tiles.set(name, { standing, runs, devices, cpusUsed, cpus, pods });
      } else {
        this.tiles.delete(name);
      }
    }
    if (!isSameNodes) this.names = [...this.tiles.keys()].sort(inOrder);
  }

  /** Only the tiles that differ from what is on the canvas. */
  draw(chosen) {
    this.#chosen = chosen;
    const canvas = this.#canvas;
    const { clientWidth, clientHeight } = canvas;
    if (!clientWidth || !clientHeight) return;
    const pen = canvas.getContext("2d");
    this.#grid = fitted(this.names.length, clientWidth, clientHeight);
    const shape = JSON.stringify([this.#grid, clientHeight, devicePixelRatio]);
    if (shape !== this.#shape) {
      [this.#shape, this.#drawn] = [shape, []];
      canvas.width = clientWidth * devicePixelRatio;
      canvas.height = clientHeight * devicePixelRatio;
      pen.scale(devicePixelRatio, devicePixelRatio);
      pen.font = "10px Inter, system-ui, sans-serif";
    }
    const wanted = this.names.map((name) => this.tiles.get(name));
    for (let index = 0; index < Math.max(wanted.length, this.#drawn.length); index += 1) {
      if (wanted[index] === this.#drawn[index]) continue;
      const box = this.#box(index);
      pen.clearRect(box.x - box.gap / 2, box.y - box.gap / 2, box.w + box.gap, box.h + box.gap);
      if (wanted[index]) drawTile(pen, this.names[index], wanted[index], box);
    }
    this.#drawn = wanted;
    this.#ring.hidden = !this.tiles.has(chosen);
    const { x, y, w, h } = this.#box(this.names.indexOf(chosen));
    Object.assign(this.#ring.style, { left: `${x}px`, top: `${y}px`, width: `${w}px`, height: `${h}px` });
  }

  #box(index) {
    const { columns, width, height } = this.#grid;
    const gap = width > 40 ? 5 : width > 18 ? 2 : width > 4 ? 1 : 0;
    const [column, row] = [index % columns, Math.floor(index / columns)];
    const [x, y] = [Math.round(column * width), Math.round(row * height)];
    const [right, bottom] = [Math.round((column + 1) * width), Math.round((row + 1) * height)];
    return { x: x + 1, y: y + 1, w: right - x - gap, h: bottom - y - gap, gap };
  }

  #under({ offsetX, offsetY }) {
    const { columns, width, height } = this.#grid;
    const column = Math.floor(offsetX / width);
    return column < columns ? this.names[Math.floor(offsetY / height) * columns + column] : undefined;
  }

  #about(name) {
    const tile = this.tiles.get(name);
    if (!tile) return "";
    return [
      name,
      tile.standing,
      ...byOwner(tile.runs).map(([owner, count]) => `${nameOf(owner)}: ${counted(count, "device")}`),
      tile.cpus && `${tile.cpusUsed} of ${tile.cpus} CPUs held`,
      counted(tile.pods, "pod"),
    ].filter(Boolean).join("\n");
  }
}

/** Each team once, and what is free last, so that a small tile reads as a bar. */
function byOwner(runs) {
  const owners = new Map();
  for (const [owner, count] of runs) owners.set(owner, (owners.get(owner) ?? 0) + count);
  return [...owners].sort(([one], [other]) => (one < other ? 1 : -1));
}

/** The largest tiles that all fit. */
function fitted(count, width, height) {
  let columns = Math.ceil(width / MAX_WIDTH);
  const rows = () => Math.max(1, Math.ceil(count / columns));
  while ((rows() * width) / columns / ASPECT > height) columns += 1;
  const across = width / columns;
  return { columns, width: across, height: Math.min((height - 1) / rows(), across * 0.8) };
}

function drawTile(pen, name, tile, box) {
  const isRoomy = box.w >= 30;
  const pad = box.w >= 60 ? 5 : isRoomy ? 3 : 0;
  let inner = { x: box.x + pad, y: box.y + pad, w: box.w - 2 * pad, h: box.h - 2 * pad };
  rounded(pen, box, "#152138", pad);
  if (box.w >= 60) {
    pen.fillStyle = "#a5b5d1";
    pen.fillText(shortened(pen, name, inner.w), inner.x, inner.y + 8);
    inner = { ...inner, y: inner.y + 13, h: inner.h - 13 };
  }
  if (tile.cpus && (isRoomy || !tile.devices)) {
    const h = tile.devices ? 2 : inner.h;
    const bar = { ...inner, y: inner.y + inner.h - h, h };
    rounded(pen, bar, teamColour(FREE), 0);
    rounded(pen, { ...bar, w: (bar.w * tile.cpusUsed) / tile.cpus }, CPU_COLOUR, 0);
    inner = { ...inner, h: inner.h - h - 2 };
  }
  if (tile.devices) (isRoomy && tile.devices <= inner.w ? drawCells : drawRuns)(pen, tile, inner);
  if (tile.standing) outline(pen, box, STANDING_COLOURS[tile.standing]);
}

function drawCells(pen, { runs, devices }, { x, y, w, h }) {
  const rows = Math.min(devices, Math.max(1, Math.round(Math.sqrt((devices * h) / w))));
  const columns = Math.ceil(devices / rows);
  const gap = w / columns > 14 ? 2 : 1;
  const [across, down] = [(w + gap) / columns, (h + gap) / rows];
  let index = 0;
  for (const [owner, count] of runs) {
    for (const end = index + count; index < end; index += 1) {
      const at = { x: x + (index % columns) * across, y: y + Math.floor(index / columns) * down };
      rounded(pen, { ...at, w: across - gap, h: down - gap }, teamColour(owner), gap + 0.5);
    }
  }
}

function drawRuns(pen, { runs, devices }, box) {
  let { x } = box;
  for (const [owner, count] of byOwner(runs)) {
    const w = (box.w * count) / devices;
    rounded(pen, { ...box, x, w }, teamColour(owner), 0);
    x += w;
  }
}

function rounded(pen, { x, y, w, h }, colour, radius) {
  pen.fillStyle = colour;
  if (!radius) return pen.fillRect(x, y, w, h);
  pen.beginPath();
  pen.roundRect(x, y, w, h, radius);
  pen.fill();
}

function outline(pen, { x, y, w, h }, colour) {
  pen.strokeStyle = colour;
  pen.beginPath();
  pen.roundRect(x + 0.5, y + 0.5, w - 1, h - 1, Math.min(5, w / 8));
  pen.stroke();
}

/** Nodes' names differ at their ends. */
function shortened(pen, text, width) {
  const over = pen.measureText(text).width / width;
  return over <= 1 ? text : `…${text.slice(-Math.max(1, Math.floor(text.length / over) - 2))}`;
}
