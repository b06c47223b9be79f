// Jobs that wait and that run, where a gang is one job, and who took whose place.

import { open } from "./address.js";
import { get } from "./api.js";
import { teamColour } from "./colours.js";
import { button, byId, fill, h, ifChanged, swatch } from "./dom.js";
import { clock, counted, link, nodeLink, number, path, seqLink } from "./words.js";

const DAY_MS = 86_400_000;
const day = (time) => Math.floor(time / DAY_MS);

export function showWaiting({ waiting, time }) {
  ifChanged("waiting", [waiting, day(time)], () => showJobs("waiting", "Waiting", waiting, time, "Nothing waits."));
}

export async function showWork({ running, first, seq, time }, { team }) {
  ifChanged("running", [running, day(time)], () => showJobs("running", "Running", running, time, "Nothing runs."));
  const { preemptions, span } = await get("preemptions", { at: seq, team });
  const entry = (each) =>
    h("li",
      h("div.line", h("span", link(each.by), " took the place of ", link(each.victim), " on ", nodeLink(each.node)), seqLink(each.seq)),
      h("p.dim", clock(each.time, time)));
  const none = seq - first > span ? `None in the last ${counted(span, "event")}.`
    : first ? `None since seq ${number(first)}.` : "Nobody has been preempted.";
  ifChanged("preemptions", [preemptions, none, day(time)], () => fill(
    byId("preemptions"),
    h("div.title", h("h2", "Preemptions")),
    preemptions.length
      ? h("ol.steps.scroll", preemptions.map(entry))
      : h("p.empty", none),
  ));
}

/** Waiting jobs come queue by queue, each in its order. */
function showJobs(id, title, { count, jobs }, time, none) {
  const places = new Map();
  const entry = (job) => {
    const place = places.set(job.queue, (places.get(job.queue) ?? 0) + 1).get(job.queue);
    return h("li.job",
      h("div.line",
        id === "waiting" && h("span.dim.place", `${place}.`),
        button("link", () => open(job), swatch(teamColour(job.namespace)), path(job)),
        job.kind === "Gang" && h("span.badge", "gang"),
        job.since && h("span.end.dim", `since ${clock(job.since, time)}`)),
      jobDetails(job, time));
  };
  fill(
    byId(id),
    h("div.title",
      h("h2", title),
      count && h(id === "waiting" ? "span.badge.warning" : "span.badge", counted(count, "job")),
      count > jobs.length && h("span.dim", `the first ${jobs.length}`)),
    count ? h("ol.scroll", jobs.map(entry)) : h("p.empty", none),
  );
}

/** A reason is written down only when it changes in kind, so the pods that it names may be gone. */
export function jobDetails(job, time) {
  const { kind, queue, priority, phases, nodes, reserved, roles, explanation, asOf } = job;
  const phase = ([name, count]) => h(name === "terminating" ? "span.warning" : "span", kind === "Gang" ? `${number(count)} ${name}` : name);
  const facts = [
    ...Object.entries(phases).filter(([name]) => kind === "Gang" || name === "terminating").map(phase),
    queue && ["queue ", button("link", () => open({ kind: "Queue", name: queue }), queue)],
    priority && `priority ${number(priority)}`,
    nodes.count && ["on ", some(nodes, nodeLink)],
    reserved.count && ["has reserved ", some(reserved, nodeLink)],
  ].filter(Boolean);
  const age = h("span.dim", `As of ${asOf ? clock(asOf, time) : "an earlier moment"}: `);
  return [
    facts.length && h("p.facts", separated(facts, " · ")),
    roles.length && h("ul.roles", roles.map(role)),
    explanation !== undefined && h("p.why", explanation ? [age, explanation] : "Not yet judged."),
  ];
}

function role({ name, depth, minimum, minimumRoles, running, waiting, label, isRequired, domains }) {
  const needs = minimumRoles ? counted(minimumRoles, "role") : counted(minimum, "pod");
  const element = h("li",
    depth ? [h("b", name), `: ${number(running)} of ${number(running + waiting)} running, needs ${needs}`] : `Needs ${needs}`,
    label && `${isRequired ? " within" : ", preferably within"} one ${label}`,
    domains.count && [": ", some(domains, (domain) => h("b", domain))]);
  element.style.marginLeft = `${12 * depth}px`;
  return element;
}

const separated = (items, separator) => items.map((item, index) => [index && separator, item]);

function some({ count, names }, show) {
  const shown = names.slice(0, count > 3 ? 2 : 3);
  return [separated(shown.map((name) => show(name)), ", "), count > shown.length && ` and ${number(count - shown.length)} more`];
}
