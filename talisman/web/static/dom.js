// Making elements. Text only ever enters the page as text nodes and attribute values.

export const $ = (id) => document.getElementById(id);
export const number = (value) => value.toLocaleString("en");
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const baseName = (path) => path.split("/").filter(Boolean).at(-1) ?? path;

// `element("b.big", {title: "x", onclick}, "text")`. Attributes and children that are null or false are left out.
export function element(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const made = document.createElement(tag);
  made.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) made.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) made.setAttribute(name, value === true ? "" : value);
  }
  made.append(...children.flat().filter((child) => child !== false && child != null));
  return made;
}

export function icon(name) {
  const [svg, use] = ["svg", "use"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  use.setAttribute("href", `#i-${name}`);
  svg.append(use);
  return svg;
}

export const iconButton = (selector, name, label, onclick) =>
  element(selector, { type: "button", "aria-label": label, title: label, onclick }, icon(name));

const drawnFrom = new WeakMap();

// Rebuilds `parent` only if `facts` have changed. Focus and typing return to the control with the same data-key.
export function redraw(parent, facts, build) {
  const text = JSON.stringify(facts);
  if (drawnFrom.get(parent) === text) return;
  drawnFrom.set(parent, text);
  const focused = parent.contains(document.activeElement) ? document.activeElement : null;
  parent.replaceChildren(...build().flat().filter(Boolean));
  const twin = focused?.dataset.key && parent.querySelector(`[data-key="${CSS.escape(focused.dataset.key)}"]`);
  if (twin) twin.focus();
  if (twin?.type === "text" && focused.value !== focused.defaultValue) twin.value = focused.value;
}

let toastTimer;

export function toast(text, isError = false) {
  const box = $("toast");
  box.textContent = text;
  box.classList.toggle("is-error", isError);
  box.togglePopover(false); // shown anew, it lies above any dialog
  box.showPopover();
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => box.togglePopover(false), 2500 + 50 * text.length);
}

// A message that stays until it is closed.
export function tell(title, ...parts) {
  $("done-title").textContent = title;
  $("done-body").replaceChildren(...parts);
  $("done").showModal();
}

export const complain = (error) => toast(error.message, true);

export function clock(seconds) {
  const tenths = Math.round(seconds * 10);
  return `${Math.floor(tenths / 600)}:${((tenths % 600) / 10).toFixed(1).padStart(4, "0")}`;
}
