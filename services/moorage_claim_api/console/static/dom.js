// Children become text nodes or are elements already: nothing here parses markup.

export const byId = (id) => document.getElementById(id);

/** `what` is a tag and its classes, as in "li.step.warning". */
export function h(what, ...children) {
  const [tag, ...classes] = what.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  element.append(...present(children));
  return element;
}

/** Keeps the reader's place in the part that scrolls. */
export function fill(element, ...children) {
  const top = element.querySelector(".scroll")?.scrollTop;
  element.replaceChildren(...present(children));
  if (top) element.querySelector(".scroll")?.scrollTo(0, top);
}

const present = (children) => children.flat(Infinity).filter(Boolean);

export function button(what, action, ...children) {
  const element = h(`button.${what}`, children);
  element.addEventListener("click", action);
  return element;
}

export function coloured(element, colour) {
  element.style.setProperty("--colour", colour);
  return element;
}

export const swatch = (colour) => coloured(h("i.swatch"), colour);
export const number = (value) => value.toLocaleString("en-US");
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const path = ({ namespace, name }) => [namespace && h("span.dim", `${namespace}/`), name];

export function showTip(event, text) {
  const tip = byId("tip");
  tip.hidden = !text;
  if (!text) return;
  tip.textContent = text;
  const within = (at, size, room) => Math.max(0, at + size + 24 > room ? at - size - 14 : at + 14);
  tip.style.left = `${within(event.clientX, tip.offsetWidth, innerWidth)}px`;
  tip.style.top = `${within(event.clientY, tip.offsetHeight, innerHeight)}px`;
}
