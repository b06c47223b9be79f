// One node on the map: a cell for each device of one class while they fit, and else a bar.

import { FREE, isHeld, teamColour } from "./colours.js";
import { hostOf } from "./words.js";

export const FONT = "11px Inter, system-ui, sans-serif";
const CPU_COLOUR = "#9fb0cf";
const MARKS = { cordoned: "#ffb454", "not ready": "#ff7b8a", gone: "#ff7b8a", reserved: "#5ccfff", unpublished: "#ff7b8a" };

/** The first of these classes that the node has. */
export function stockOf(tile, order) {
  for (const name of order) {
    const stock = tile.stocks.find((each) => each.name === name);
    if (stock) return stock;
  }
  return undefined;
}

/** Each team once, and what nobody holds last, so that a small tile reads as a bar. */
export function byOwner(runs) {
  const owners = new Map();
  for (const [owner, count] of runs) owners.set(owner, (owners.get(owner) ?? 0) + count);
  return [...owners].sort(([one], [other]) => isHeld(other) - isHeld(one) || (one < other ? 1 : -1));
}

/** In such a tile the colours of all teams would be noise, and hide what is free. */
export const isTiny = (box) => box.w < 14;

export function drawTile(pen, tile, box, { order, team }) {
  const stock = stockOf(tile, order);
  const gone = tile.unpublished.filter(([name]) => !stock || name === stock.name).map(([, owner]) => [owner, 1]);
  const [runs, devices] = [[...(stock?.runs ?? []), ...gone], (stock?.total ?? 0) + gone.length];
  const mark = tile.standing || (tile.isReserved && "reserved") || (tile.unpublished.length && "unpublished");
  const isPlain = (owner) => isHeld(owner) && (team ? owner !== team : isTiny(box));
  const colour = (owner) => (!isPlain(owner) ? teamColour(owner) : team ? "#566481" : CPU_COLOUR);
  const [isNamed, isRoomy] = [box.h >= 32, box.w >= 48];
  const pad = box.h >= 36 ? 4 : isRoomy ? 2 : 0;
  let inner = { x: box.x + pad, y: box.y + pad, w: box.w - 2 * pad, h: box.h - 2 * pad };
  if (pad) rounded(pen, box, "#152138", pad);
  if (isNamed) {
    const word = mark && box.w > 160 ? mark : "";
    const room = inner.w - pen.measureText(word).width;
    pen.fillStyle = MARKS[word];
    pen.fillText(word, inner.x + room, inner.y + 9);
    pen.fillStyle = "#b4c3dd";
    pen.fillText(shortened(pen, hostOf(tile.name), room - (word ? 6 : 0)), inner.x, inner.y + 9);
    inner = { ...inner, y: inner.y + 13, h: inner.h - 13 };
  }
  if (!devices || (tile.cpus && isRoomy)) {
    const bar = { ...inner, y: inner.y + inner.h - 2, h: 2 };
    if (!pad) rounded(pen, box, "#152138", 0);
    rounded(pen, bar, teamColour(FREE), 0);
    rounded(pen, { ...bar, w: (bar.w * tile.cpusUsed) / (tile.cpus || 1) }, CPU_COLOUR, 0);
    inner = { ...inner, h: inner.h - 4 };
  }
  const hasCells = isRoomy && devices * 30 <= inner.w * inner.h;
  if (devices) (hasCells ? drawCells : drawRuns)(pen, runs, devices, inner, colour);
  if (mark) outline(pen, box, MARKS[mark], box.w > 18 ? 1.5 : 1);
}

/** A share fills its part of a cell. */
function drawCells(pen, runs, devices, { x, y, w, h }, colour) {
  const rows = Math.min(devices, Math.max(1, Math.round(Math.sqrt((devices * h) / w))));
  const columns = Math.ceil(devices / rows);
  const gap = w / columns > 14 ? 2 : 1;
  const [across, down] = [(w + gap) / columns, (h + gap) / Math.ceil(devices / columns)];
  let start = 0;
  for (const [owner, count] of runs) {
    const end = start + count;
    for (let cell = Math.floor(start + 1e-4); cell < end - 1e-4; cell += 1) {
      const [from, to] = [Math.max(0, start - cell), Math.min(1, end - cell)];
      const at = { x: x + (cell % columns) * across + from * (across - gap), y: y + Math.floor(cell / columns) * down };
      rounded(pen, { ...at, w: (to - from) * (across - gap), h: down - gap }, colour(owner), to - from > 0.999 ? gap : 0);
    }
    start = end;
  }
}

function drawRuns(pen, runs, devices, box, colour) {
  let { x } = box;
  for (const [owner, count] of byOwner(runs)) {
    const w = (box.w * count) / devices;
    pen.fillStyle = colour(owner);
    pen.fillRect(x, box.y, w, box.h);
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

export function outline(pen, { x, y, w, h }, colour, lineWidth) {
  Object.assign(pen, { strokeStyle: colour, lineWidth });
  pen.beginPath();
  pen.roundRect(x + 0.5, y + 0.5, w - 1, h - 1, Math.min(5, w / 8));
  pen.stroke();
}

/** Names differ at their ends. */
export function shortened(pen, text, width) {
  let kept = text;
  for (let cut = 2; kept.length > 2 && pen.measureText(kept).width > width; cut += 1) kept = `…${text.slice(cut)}`;
  return kept;
}
