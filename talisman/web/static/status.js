// Everything around the cards: header, toolbar, filters, notices and the grid's end.

import { $, baseName, complain, counted, element, iconButton, number, redraw } from "./dom.js";
import { grid, readyCount, restart } from "./grid.js";
import { change, isReview, page, refresh, targetsInScope, update, verdictOf } from "./store.js";

const RECENT = 20;
const dismissed = new Set();
const retry = () => change("retry").catch(complain).then(() => refresh());
const button = (text, onclick) => element("button", { onclick, "data-key": text }, text);

export function drawStatus() {
  drawHeader();
  drawToolbar();
  drawFilters();
  drawEnd();
  drawNotices();
}

function drawHeader() {
  const { title, images, regions, words, targets, accepted, batch } = page.state;
  const size = isReview() ? batch && `batch ${batch}` : images && counted(images, "image");
  $("pool").textContent = [baseName(title), size].filter(Boolean).join(" · ");
  $("pool").title = title;
  document.title = `${baseName(title)} · Talisman`;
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
  const { tally, can_undo, targets, accepted, words } = page.state;
  const isStarting = !isReview() && (page.isStarting || !targets.length) && page.view === "pool";
  $("start").hidden = !isStarting;
  const input = $("ask").elements.words;
  input.disabled = $("ask").querySelector("button").disabled = !words;
  input.placeholder = words ? "Describe it, such as “a bus at night”" : "Words are off. Start with --words to use them.";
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
    if (hasBoxes || (!regions.done && !words?.error)) return ["Embedding the first images", "Results come as soon as some are ready.", "busy"];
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
  const { regions, words, tally, images, set_aside: [unread, ...reasons] = [] } = page.state;
  const isSearch = !isReview() && page.view === "results" && grid.cards.length > 0;
  const ready = readyCount();
  const isStale = isSearch && ready > grid.rankedAmong && (ready >= 2 * grid.rankedAmong || ready === images);
  const explained = ending()[1];
  const notices = [
    page.isOffline && { text: "Talisman does not answer. Your answers so far are saved; start it again to go on.", isError: true },
    ...[regions, words].map((job) => job?.error && !explained.includes(job.error) && { text: job.error, isError: true, action: ["Try again", retry] }),
    isStale && { text: `${number(ready)} images can be searched now.`, action: ["Show the best", restart] },
    isSearch && tally.is_dry && { text: `This search has run dry: ${tally.recent.filter(Boolean).length} of the last ${RECENT} were hits. Add another example or other words, or export.` },
    unread > 0 && { text: `Set aside ${counted(unread, "file")}, such as ${reasons[0]}.` },
  ].filter((notice) => notice && !dismissed.has(notice.text));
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
