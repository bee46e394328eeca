// The targets with their words and examples; in a fleet, the batches too.

import { $, complain, counted, element, icon, iconButton, number, redraw, toast } from "./dom.js";
import { Picture, around } from "./picture.js";
import { change, isReview, page, refresh, showResults } from "./store.js";
import { open } from "./viewer.js";

const pictures = new Map(); // kept across redraws, so that they do not flicker

export function drawSidebar() {
  const { targets, batches, batch, words } = page.state;
  const unmatched = page.state.unmatched ?? page.unmatched;
  $("sidebar").hidden = !targets.length && !batch;
  redraw($("sidebar"), [targets, batches, batch, page.scope, page.isStarting, unmatched, !words], () => [
    element("h2", {}, "Looking for"),
    !isReview() && targets.length > 1 && scope(null, "All targets", "in turn", !page.scope && !page.isStarting),
    targets.map((target) => (isReview() ? fixedTarget(target, unmatched) : liveTarget(target, unmatched))),
    isReview()
      ? [element("h2", {}, "Batches"), ...batches.map(({ id, open }) => scope(id, id, open ? `${open} open` : "done", id === batch))]
      : element("button.quiet", { "data-key": "new", onclick: startTarget }, icon("plus"), "New target"),
  ]);
}

async function startTarget() {
  await refresh({ isStarting: true, view: "pool", scope: null });
  $("ask").elements.words.focus();
}

const radio = (id, checked, label) =>
  element("input", { type: "radio", name: "scope", checked, "aria-label": label, "data-key": `scope ${id}`, onchange: () => showResults(id) });

const scope = (id, name, note, checked) => element("label.scope", {}, radio(id, checked), name, element("small", {}, note));

function fixedTarget(target, unmatched) {
  const name = element("div.row", {}, element("span.name", {}, target.name));
  return element("section.target", { "aria-label": target.name }, name, target.examples.length ? examples(target, unmatched) : element("small", {}, "By words"));
}

function liveTarget(target, unmatched) {
  const { id, name, words } = target;
  const isShown = !page.isStarting && (page.scope === id || page.state.targets.length === 1);
  const field = (key, value, attributes) =>
    element(`input.${key}`, {
      type: "text",
      value,
      maxlength: 500,
      "data-key": `${key} ${id}`,
      onkeydown: (event) => event.key === "Enter" && event.target.blur(),
      onchange: async ({ target: input }) => {
        await change("targets", { id, name, [key]: input.value }).catch(complain);
        input.value = value; // until the server has said otherwise
        await (key === "words" ? showResults(id) : refresh());
      },
      ...attributes,
    });
  const browse = () => refresh({ scope: id, view: "pool", isStarting: false });
  const onclick = (event) => !isShown && !event.target.closest("button, [type=radio], .words") && showResults(id);
  return element(
    "section.target",
    { "aria-label": name, onclick },
    element(
      "div.row",
      {},
      radio(id, isShown, `Show ${name}`),
      field("name", name, { "aria-label": "Class name", title: "The class that annotators are offered" }),
      target.yes > 0 && element("span.count", { title: "Accepted" }, `${number(target.yes)} ✓`),
      iconButton("button.quiet", "no", `Remove ${name}`, () => remove(id, name)),
    ),
    page.state.words && field("words", words, { "aria-label": `Words for ${name}`, placeholder: "Describe it in words" }),
    examples(target, unmatched, iconButton("button.add", "plus", `Add an example of ${name}`, browse)),
  );
}

function examples(target, unmatched, add = null) {
  const tiles = target.examples.map((example) => {
    const key = `${example.id} ${example.box}`;
    if (!pictures.has(key + target.id)) {
      pictures.set(key + target.id, new Picture().show(example, around(example, example.box, 1, 1.1), null, 56));
    }
    const see = { "aria-label": `Example from ${example.name}`, title: example.name, onclick: () => open([example]) };
    return element(
      unmatched.includes(example.id) ? "div.unmatched" : "div",
      {},
      element("button.see", see, pictures.get(key + target.id).element),
      add && iconButton("button.remove", "no", `Remove the example from ${example.name}`, () => remove(example.example, "the example")),
    );
  });
  const lonely = target.examples.filter(({ id }) => unmatched.includes(id)).length;
  return [element("div.examples", {}, add, tiles), lonely > 0 && element("small", {}, `Nothing resembles ${counted(lonely, "faded example")}.`)];
}

async function remove(id, what) {
  await change("remove", { id }).then(() => toast(`Removed ${what}. Undo brings it back.`), complain);
  await refresh();
}
