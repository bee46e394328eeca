// Everything around the cards: header, toolbar, filters, notices and the grid's end.

import { $, baseName, complain, counted, element, iconButton, number, redraw, tell } from "./dom.js";
import { grid, readyCount, restart } from "./grid.js";
import { change, isReview, page, refresh, targetsInScope, update, verdictOf } from "./store.js";

const RECENT = 20;
const dismissed = new Set();
const retry = () => change("retry").catch(complain).then(() => refresh());
const button = (text, onclick) => element("button", { onclick, "data-key": text }, text);

$("set-aside").addEventListener("click", () => {
  const { count, first } = page.state.set_aside;
  const more = count > first.length ? [`… and ${number(count - first.length)} more`] : [];
  tell("These files cannot be read", ...[...first, ...more].map((line) => element("code", {}, line)));
});

export function drawStatus() {
  drawHeader();
  drawToolbar();
  drawFilters();
  drawEnd();
  drawNotices();
}

function drawHeader() {
  const { title, images, regions, words, targets, accepted, batch, set_aside } = page.state;
  const size = isReview() ? batch && `batch ${batch}` : images && counted(images, "image");
  $("pool").textContent = [title.split("/").slice(-2).join("/"), size].filter(Boolean).join(" · ");
  $("pool").title = title;
  document.title = `${baseName(title)} · Talisman`;
  $("set-aside").hidden = !set_aside?.count;
  $("set-aside").textContent = `${counted(set_aside?.count ?? 0, "file")} set aside`;
  $("save-query").disabled = !targets.length;
  $("export").disabled = !accepted;
  $("export").textContent = accepted ? `Export ${number(accepted)}` : "Export";
  const jobs = [
    [regions, "Embedding", images ? "Loading the model" : "Listing images"],
    [words, "Words", "Getting the text model"],
  ].filter(([job]) => job?.is_running && !(images && job.done === images));
  redraw($("progress"), [jobs, images], () =>
    jobs.map(([{ done }, name, before]) =>
      element("label", {}, done ? `${name}: ${number(done)} of ${number(images)}` : before, element("progress", done ? { value: done, max: images } : {})),
    ),
  );
}

function drawToolbar() {
  const { tally, can_undo, targets, accepted, images, regions, words } = page.state;
  const isStarting = !isReview() && (page.isStarting || !targets.length) && page.view === "pool";
  $("start").hidden = !isStarting || (!images && Boolean(regions.error));
  $("ask").hidden = !words;
  $("words-off").hidden = Boolean(words);
  $("toolbar").hidden = isReview() ? !page.state.batch : !(targets.length || accepted || can_undo);
  $("keys").hidden = page.view === "pool" || !grid.cards.length;
  $("undo").disabled = !can_undo;
  $("again").hidden = isReview();
  $("again").disabled = page.view !== "results";
  const views = [
    ["results", isReview() ? "Picks" : "Results"],
    ["yes", "Accepted", tally.yes],
    ["no", "Rejected", tally.no],
    ["pool", "Browse"],
  ].slice(0, isReview() ? 3 : 4);
  redraw($("views"), [views, page.view], () =>
    views.map(([view, name, count]) => {
      const attributes = { "aria-pressed": String(view === page.view), "data-key": view, onclick: () => update({ view, isStarting: false }) };
      return element("button", attributes, name, count != null && element("small", {}, number(count)));
    }),
  );
  const { recent } = tally;
  const marks = Array.from({ length: RECENT }, (_, place) => (place < recent.length ? (recent[place] ? "i.yes" : "i.no") : "i"));
  const hits = recent.filter(Boolean).length;
  redraw($("tally"), recent, () =>
    recent.length
      ? [
          element("span", {}, element("b", {}, `${Math.round((100 * hits) / recent.length)}%`), ` hits in the last ${recent.length}`),
          element("span.recent", { "aria-hidden": "true" }, marks.map((mark) => element(mark))),
        ]
      : [],
  );
}

function drawFilters() {
  const { menus, images } = page.state;
  const byName = page.view === "pool" && images > 0;
  redraw($("filters"), [menus, page.only, byName], () => [
    byName && element("input", { type: "search", value: page.name, maxlength: 500, placeholder: "Find by file name", "aria-label": "File name", oninput: ({ target }) => update({ name: target.value }) }),
    Object.entries(menus).map(([name, values]) => {
      const onchange = ({ target }) => {
        const others = Object.entries(page.only).filter(([key]) => key !== name);
        update({ only: Object.fromEntries(target.selectedIndex ? [...others, [name, target.value]] : others) });
        document.activeElement.blur(); // so that the next key answers
      };
      const option = (value) => element("option", { value, selected: value === page.only[name] }, `${name}: ${name === "clip" ? baseName(value) : value}`);
      return element(Object.hasOwn(page.only, name) ? "select.is-set" : "select", { "aria-label": `Filter by ${name}`, "data-key": name, onchange }, element("option", {}, `${name}: any`), values.map(option));
    }),
  ]);
}

// A heading, a sentence, and either "busy" or what to do about it.
function ending() {
  const { regions, words, images, batch } = page.state;
  const isFiltered = Object.keys(page.only).length > 0 || (page.view === "pool" && page.name);
  if (regions?.error && (!images || (page.view === "results" && !regions.done))) return ["Cannot search these images", regions.error, retry];
  if (grid.status === "error") return ["The search failed", grid.reason, restart];
  if (isReview() && !batch) return ["No batch yet", "Run talisman nightly in this folder. Its picks will show here."];
  if (!isReview() && !images) return ["Listing the images", "Clips are sampled once, which takes a while.", "busy"];
  if (grid.status === "waiting") {
    const asked = targetsInScope();
    const hasBoxes = asked.some((target) => target.examples.length);
    if (!hasBoxes && !asked.some((target) => target.words)) return ["Nothing to go on yet", "Describe the target, or add an example of it."];
    if (hasBoxes || (!regions.done && !words?.error)) return ["Getting ready", "Results come as soon as the first images are embedded.", "busy"];
    if (!words) return ["Words are off", "Add an example, or start talisman explore with --words."];
    if (words.error) return ["Cannot search by words", `${words.error} Boxed examples still work.`, retry];
    return ["Getting the text model", "The first time, that is a download of 1.5 GB. Boxed examples work meanwhile.", "busy"];
  }
  if (grid.status !== "end") return ["", grid.cards.length || page.view !== "results" ? "" : "Searching", "busy"];
  if (page.view === "results" && !isReview()) {
    if (readyCount() < images && (regions.is_running || words?.is_running)) return ["", "More will come as images are embedded.", "busy"];
    return ["No more results", `${isFiltered ? "With these filters" : "In this pool"}, ${grid.reason}.`];
  }
  if (grid.cards.length) return ["", page.view === "results" && grid.cards.every(({ id }) => verdictOf(id)) ? "Every pick is answered." : ""];
  if (isFiltered) return ["Nothing matches", "No image here passes the filters."];
  return page.view === "yes" ? ["Nothing accepted yet", "Press Y on a result, and it is kept here."] : ["Nothing rejected", "Press N on a result, and the search steers away from it."];
}

function drawEnd() {
  const [heading, text, action] = ending();
  redraw($("end"), [heading, text, typeof action], () => [
    action === "busy" && element("span.spinner", { role: "img", "aria-label": "Working" }),
    heading && element("b", {}, heading),
    text && element("p", {}, text),
    typeof action === "function" && button("Try again", action),
  ]);
}

function drawNotices() {
  const { regions, words, images } = page.state;
  const isSearch = !isReview() && page.view === "results" && grid.cards.length > 0;
  const ready = readyCount();
  const isStale = isSearch && ready > grid.rankedAmong && (ready >= 2 * grid.rankedAmong || ready === images);
  const explained = ending()[1];
  const all = [
    page.isOffline && { text: "Talisman does not answer. Your answers so far are saved; start it again to go on.", isError: true },
    ...[regions, words].map((job) => job?.error && !explained.includes(job.error) && { text: job.error, isError: true, action: ["Try again", retry] }),
    isStale && { text: `${number(ready)} images can be searched now.`, action: ["Show the best", restart] },
    ...targetsInScope().map(({ name, is_dry }) => isSearch && is_dry && { text: `The search for ${name} has run dry. Add an example or other words, or export.` }),
  ].filter(Boolean);
  for (const text of dismissed) if (!all.some((notice) => notice.text === text)) dismissed.delete(text); // it may come again
  const notices = all.filter(({ text }) => !dismissed.has(text));
  redraw($("notices"), notices, () =>
    notices.map(({ text, isError, action }) =>
      element(
        isError ? "div.notice.is-error" : "div.notice",
        {},
        element("span", {}, text),
        action && button(...action),
        iconButton("button.quiet", "no", "Dismiss", () => dismissed.add(text) && update()),
      ),
    ),
  );
}
