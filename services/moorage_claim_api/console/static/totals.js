// The heading's totals, and the choice of a team.

import { choose } from "./address.js";
import { teamColour } from "./colours.js";
import { byId, fill, h, offer } from "./dom.js";
import { number } from "./words.js";

export function showTotals({ nodes, teams, podsPlaced, podsWaiting, policy }, asked) {
  teams.forEach(teamColour); // in the order of their names, so that a colleague sees the same
  const total = (title, value, what = "div") => h(what, h("dt", title), h("dd", value));
  fill(
    byId("totals"),
    total("nodes", number(nodes)),
    total("pods placed", number(podsPlaced)),
    total("pods waiting", number(podsWaiting), podsWaiting ? "div.warning" : "div"),
    total("policy", policy),
  );
  offer("team", [["", "all"], ...teams.map((team) => [team, team])], asked.team);
}

byId("team").addEventListener("change", ({ target }) => choose({ team: target.value }));
