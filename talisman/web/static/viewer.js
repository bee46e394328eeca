// The large view: for answering a pick, for drawing an example's box, and for looking at an example.

import { $, clock, complain, element, redraw } from "./dom.js";
import { answer, fillUp, grid, move, setCurrent, undo } from "./grid.js";
import { Picture, around, clamp, whole, within } from "./picture.js";
import { change, page, showResults, targetOf, verdictOf } from "./store.js";

const [dialog, stage] = [$("viewer"), $("stage")];
const [large, closeUp] = [new Picture(), new Picture()];
stage.append(large.element);
$("close-up").append(closeUp.element);

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const VERDICTS = { yes: "Accepted", no: "Rejected", labeled: "Labelled" };
const ADVICE = {
  answer: "If the box is beside the object, drag a new one. Scroll to zoom.",
  editing: "Drag around the object. Or move the box with the arrow keys, and size it with Shift.",
  box: "Drag a box around one object, or press H and use the arrow keys. Scroll to zoom.",
  look: "",
};

let loose = []; // pictures that are not in the grid: dropped ones that wait to be boxed, or an example
let shownId, zoomed, drawn, anchor;
let closesOnAnswer = false;

const shown = () => loose[0] ?? grid.current?.data;
const purpose = () => ("score" in shown() ? "answer" : shown().box ? "look" : "box");
const view = () => zoomed ?? whole(shown(), stage.clientWidth / stage.clientHeight);

export function openCard(card, toDraw = false) {
  setCurrent(card, false);
  open([], toDraw);
  if (toDraw) startBox();
}

export function open(pictures, toDraw = false) {
  [loose, shownId, closesOnAnswer, grid.isCovered] = [pictures, null, toDraw, true];
  $("example-name").value = page.isStarting ? "" : (targetOf(page.scope)?.name ?? "");
  if (!dialog.open) dialog.showModal();
  drawViewer();
  fillUp();
}

export function drawViewer() {
  if (!dialog.open) return;
  const data = shown();
  if (!data) return dialog.close();
  if (data.id !== shownId) [shownId, zoomed, drawn, anchor] = [data.id, null, null, null];
  const [box, mode, verdict] = [drawn ?? data.box, purpose(), verdictOf(data.id)];
  const isAnswerable = mode === "answer" && verdict !== "labeled";
  $("close-up").hidden = !box && mode !== "box";
  $("answering").hidden = !isAnswerable;
  $("boxing").hidden = mode !== "box";
  $("viewer-back").hidden = $("viewer-on").hidden = loose.length > 0;
  $("viewer-add").disabled = !drawn;
  $("viewer-undo").disabled = !page.state.can_undo;
  $("viewer-yes").querySelector("span").textContent = drawn ? "Yes, it is here" : "Yes";
  for (const name of ["yes", "no"]) $(`viewer-${name}`).setAttribute("aria-pressed", drawn ? name === "yes" : verdict === name);
  $("viewer-name").textContent = data.name;
  $("viewer-verdict").textContent = mode === "look" ? "Example" : (VERDICTS[verdict] ?? "");
  $("viewer-verdict").dataset.verdict = verdict ?? "";
  $("advice").textContent = verdict === "labeled" ? "" : ADVICE[drawn && isAnswerable ? "editing" : mode];
  dialog.classList.toggle("is-editing", Boolean(drawn));
  dialog.classList.toggle("is-drawn", Boolean(drawn) || verdict === "yes");
  const facts = [
    ["looking for", targetOf(data.target)?.name],
    ["time", data.seconds != null && clock(data.seconds)],
    ["size", `${data.width} × ${data.height}`],
    ...Object.entries(data.attributes),
  ].filter(([, value]) => value);
  redraw($("facts"), facts, () => facts.map(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]));
  const names = page.state.targets.map((target) => target.name);
  redraw($("target-names"), names, () => names.map((value) => element("option", { value })));
  large.show(data, view(), box, stage.clientWidth);
  closeUp.show(data, around(data, box, 4 / 3), box, 270);
}

new ResizeObserver(() => {
  zoomed = null;
  drawViewer();
}).observe(stage);

dialog.addEventListener("close", () => {
  if (dialog.open) return; // it was opened again before this event came
  grid.isCovered = false;
  if (grid.current && !loose.length) setCurrent(grid.current);
  fillUp();
});

dialog.addEventListener("cancel", (event) => {
  if (!drawn || closesOnAnswer) return;
  event.preventDefault();
  drawn = null;
  drawViewer();
});

function pointOf({ clientX, clientY }) {
  const [area, [left, top, width, height]] = [stage.getBoundingClientRect(), view()];
  return [
    clamp(left + ((clientX - area.left) / area.width) * width, 0, shown().width),
    clamp(top + ((clientY - area.top) / area.height) * height, 0, shown().height),
  ];
}

const canDraw = () => purpose() !== "look" && verdictOf(shownId) !== "labeled";

stage.addEventListener("pointerdown", (event) => {
  if (event.button || !canDraw()) return;
  stage.setPointerCapture(event.pointerId);
  anchor = pointOf(event);
});

stage.addEventListener("pointermove", (event) => {
  if (!anchor) return;
  const [[x, y], [x0, y0]] = [pointOf(event), anchor];
  const least = Math.max(1, (5 * view()[2]) / stage.clientWidth); // less is a click that slipped
  if (Math.min(Math.abs(x - x0), Math.abs(y - y0)) < least) return;
  drawn = [Math.min(x, x0), Math.min(y, y0), Math.max(x, x0), Math.max(y, y0)];
  drawViewer();
});

stage.addEventListener("lostpointercapture", () => {
  anchor = null;
  if (drawn && purpose() === "box" && !$("example-name").value) $("example-name").focus();
});

function zoom(factor, [x, y]) {
  const [left, top, width, height] = view();
  const most = whole(shown(), width / height)[2];
  const scale = clamp(width * factor, most / 16, most) / width;
  zoomed = within(shown(), [x - (x - left) * scale, y - (y - top) * scale, width * scale, height * scale]);
  drawViewer();
}

stage.addEventListener("wheel", (event) => {
  event.preventDefault();
  zoom(Math.exp(clamp(event.deltaY, -100, 100) / 300), pointOf(event));
});

function startBox() {
  const { box, width, height } = shown();
  if (canDraw()) drawn ??= box ?? [0.4 * width, 0.4 * height, 0.6 * width, 0.6 * height];
  stage.focus();
  drawViewer();
}

function nudge([across, down], isSizing) {
  const [{ width, height }, step, [x1, y1, x2, y2]] = [shown(), view()[2] / 100, drawn];
  const dx = clamp(across * step, isSizing ? Math.min(0, step + x1 - x2) : -x1, width - x2);
  const dy = clamp(down * step, isSizing ? Math.min(0, step + y1 - y2) : -y1, height - y2);
  drawn = isSizing ? [x1, y1, x2 + dx, y2 + dy] : [x1 + dx, y1 + dy, x2 + dx, y2 + dy];
  drawViewer();
}

function step(steps) {
  if (!loose.length) move(steps);
  drawViewer();
}

function say(verdict) {
  if (purpose() !== "answer") return;
  answer(grid.current, verdict, verdict === "yes" ? drawn : null);
  drawn = null;
  if (closesOnAnswer) dialog.close();
  step(1);
  if (dialog.open) stage.focus();
}

async function addExample(box) {
  const { id } = shown();
  drawn = null;
  try {
    const { target } = await change("examples", { id, box, name: $("example-name").value });
    loose = loose.slice(1);
    if (!loose.length) dialog.close();
    await showResults(target);
  } catch (error) {
    complain(error);
  }
  drawViewer();
}

export function viewerKey(key, event) {
  const box = drawn ?? shown().box ?? [0, 0, shown().width, shown().height];
  const centre = [(box[0] + box[2]) / 2, (box[1] + box[3]) / 2];
  if (key in ARROWS) return drawn ? () => nudge(ARROWS[key], event.shiftKey) : () => step(ARROWS[key][0]);
  if (key === "Enter" && drawn && event.target === stage) return () => (purpose() === "box" ? addExample(drawn) : say("yes"));
  const closer = () => zoom(0.7, centre);
  return { y: () => say("yes"), n: () => say("no"), h: startBox, z: undo, "+": closer, "=": closer, "-": () => zoom(1 / 0.7, centre) }[key];
}

$("panel").addEventListener("submit", (event) => {
  event.preventDefault();
  if (drawn) addExample(drawn);
});
const CLICKS = {
  back: () => step(-1),
  on: () => step(1),
  close: () => dialog.close(),
  yes: () => say("yes"),
  no: () => say("no"),
  here: startBox,
  undo,
  whole: () => addExample([0, 0, shown().width, shown().height]),
};
for (const [name, action] of Object.entries(CLICKS)) $(`viewer-${name}`).addEventListener("click", action);
