// Children become text nodes or are elements already: nothing here parses markup.

export const byId = (id) => document.getElementById(id);

const present = (children) => children.flat(Infinity).filter(Boolean);

/** `what` is a tag and its classes, as in "li.step.warning". */
export function h(what, ...children) {
  const [tag, ...classes] = what.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  element.append(...present(children));
  return element;
}

export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  element.append(...present(children));
  return having(element, attributes);
}

export function having(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

/** Replaces an element's children, and keeps the reader's focus and place in what scrolls. */
export function fill(element, ...children) {
  const top = element.querySelector(".scroll")?.scrollTop;
  const focused = element.contains(document.activeElement) && document.activeElement;
  const nth = focused && alike(element, focused).indexOf(focused);
  element.replaceChildren(...present(children));
  if (top) element.querySelector(".scroll")?.scrollTo(0, top);
  if (!focused) return;
  const successors = alike(element, focused);
  (successors[nth] ?? successors[0] ?? having(element, { tabindex: -1 })).focus({ preventScroll: true });
}

/** The controls that stand for the same thing. One whose text may change has a `data-key`. */
function alike(element, control) {
  const keyOf = (each) => each.dataset.key ?? each.textContent;
  return [...element.querySelectorAll(control.tagName)].filter((each) => keyOf(each) === keyOf(control));
}

const drawn = new Map();

/** Drawing a panel again would lose what the reader has selected in it. */
export function ifChanged(panel, content, draw) {
  const text = JSON.stringify(content);
  if (drawn.get(panel) !== text) draw();
  drawn.set(panel, text);
}

export function button(what, action, ...children) {
  const element = having(h(`button.${what}`, children), { type: "button" });
  element.addEventListener("click", action);
  return element;
}

export function onSubmit(id, action) {
  byId(id).addEventListener("submit", (event) => {
    event.preventDefault();
    action();
  });
}

/** Gives a menu these values and texts, and the chosen value even if it is none of them. */
export function offer(id, options, chosen) {
  const all = options.some(([value]) => value === chosen) ? options : [...options, [chosen, chosen]];
  ifChanged(id, all, () => byId(id).replaceChildren(...all.map(([value, text]) => new Option(text, value))));
  byId(id).value = chosen;
}

export function coloured(element, colour) {
  element.style.setProperty("--colour", colour);
  return element;
}

export const swatch = (colour) => coloured(h("i.swatch"), colour);

export function showTip(event, text) {
  const tip = byId("tip");
  tip.hidden = !text;
  if (!text) return;
  tip.textContent = text;
  const within = (at, size, room) => Math.max(0, at + size + 24 > room ? at - size - 14 : at + 14);
  tip.style.left = `${within(event.clientX, tip.offsetWidth, innerWidth)}px`;
  tip.style.top = `${within(event.clientY, tip.offsetHeight, innerHeight)}px`;
}
