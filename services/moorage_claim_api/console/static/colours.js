// Who has a device, as the server marks it, and the colour of each.

export const FREE = "";
export const BLOCKED = "!";
export const STRANDED = "~";
export const REST = "+";
export const OTHER_TEAM = "*";

// Teams are bright, and all that nobody holds is dark.
const PALETTE = [
  "#3ddbc0", "#6f9bff", "#ffab40", "#f783c4", "#b392ff", "#a9e06a",
  "#8fe3ff", "#ff6f61", "#f7ea72", "#d5b8a0", "#f1f3f9", "#3fae5a",
];
const FIXED = new Map([
  [FREE, ["#2c4166", "free"]],
  [BLOCKED, ["#6b2b3a", "out of reach"]],
  [STRANDED, ["#7a5c14", "stranded"]],
  [REST, ["#3b4f5c", "left of shared devices"]],
  [OTHER_TEAM, ["#7f8ca5", "held by another team"]],
]);

export const nameOf = (owner) => FIXED.get(owner)?.[1] ?? owner;
export const isHeld = (owner) => owner === OTHER_TEAM || !FIXED.has(owner);

// Past the palette, the golden angle keeps neighbours apart.
const nth = (index) => PALETTE[index] ?? `hsl(${(index * 137.5) % 360} 70% 70%)`;

const teams = new Map();

/** A namespace keeps its colour while the page is open. */
export function teamColour(namespace) {
  if (FIXED.has(namespace)) return FIXED.get(namespace)[0];
  if (!teams.has(namespace)) teams.set(namespace, nth(teams.size));
  return teams.get(namespace);
}

/** One colour for each holder on a node: the one it had, or its team's, or an unused one. */
export function holderColours(holders, before) {
  const leaders = new Map(Object.values(holders).map((each) => [each.colourOf, each.namespace ?? OTHER_TEAM]));
  const colours = new Map([...before].filter(([id]) => leaders.has(id)));
  const used = new Set(colours.values());
  const give = (id, colour) => used.add(colours.set(id, colour).get(id));
  const lacking = () => [...leaders].filter(([id]) => !colours.has(id));
  for (const [id, team] of lacking()) {
    if (!used.has(teamColour(team))) give(id, teamColour(team));
  }
  // Those of no team first, so that a pod is not taken for another team's.
  let next = teams.size;
  for (const [id] of lacking()) {
    while (used.has(nth(next)) && next < 700) next += 1;
    give(id, nth(next));
  }
  return colours;
}
