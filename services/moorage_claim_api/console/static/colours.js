export const FREE = "";
export const TAINTED = "!";
export const OTHER_TEAM = "*";

const PALETTE = [
  "#3ddbc0", "#7aa2ff", "#ffb454", "#f783c4", "#b392ff",
  "#a9e06a", "#5ccfff", "#ff8e72", "#f5e06e", "#d5b8a0",
];
const FIXED = new Map([[FREE, "#243452"], [TAINTED, "#7d3442"], [OTHER_TEAM, "#7f8ca5"]]);
const NAMES = new Map([[FREE, "free"], [TAINTED, "tainted"], [OTHER_TEAM, "held by another team"]]);

export const nameOf = (owner) => NAMES.get(owner) ?? owner;

// Past the palette, the golden angle keeps neighbours apart.
const nth = (index) => PALETTE[index] ?? `hsl(${(index * 137.5) % 360} 70% 70%)`;

const teams = new Map(FIXED);

/** A namespace keeps its colour while the page is open. */
export function teamColour(namespace) {
  if (!teams.has(namespace)) teams.set(namespace, nth(teams.size - FIXED.size));
  return teams.get(namespace);
}

/** One colour for each holder on a node: the one it had, or its team's, or an unused one. */
export function holderColours(holders, before) {
  const colours = new Map([...before].filter(([id]) => id in holders));
  const used = new Set(colours.values());
  const give = (id, colour) => used.add(colours.set(id, colour).get(id));
  const lacking = () => Object.keys(holders).filter((id) => !colours.has(id));
  for (const id of lacking()) {
    const colour = teamColour(holders[id].namespace ?? OTHER_TEAM);
    if (!used.has(colour)) give(id, colour);
  }
  // Those of no team first, so that a pod is not taken for another team's.
  let next = teams.size - FIXED.size;
  for (const id of lacking()) {
    while (used.has(nth(next)) && next < 700) next += 1;
    give(id, nth(next));
  }
  return colours;
}
