// The grid. Cards that have been seen stay where they are; those after them are ranked anew with every answer.

import { Card } from "./card.js";
import { $, complain } from "./dom.js";
import { allSent, change, isReview, isSending, page, refresh, request, targetsInScope, update, verdictOf } from "./store.js";

export const grid = {
  cards: [],
  current: null,
  isCovered: false, // by the large view
  status: "loading", // or more, end, waiting, error
  reason: "", // for the end or the error
  rankedAmong: 0, // how many images were ready when the first cards came
  actions: { answer },
};

let question; // what the cards are an answer to
let generation = 0;
let isFetching = false;
let wanted = null; // what to fetch next: "more", or "rerank"
let readyThen = 0;

const isSearch = () => page.view === "results" && !isReview();
export const columns = () => getComputedStyle($("grid")).gridTemplateColumns.split(" ").length;

export function readyCount() {
  const { regions, words } = page.state;
  const needsWords = targetsInScope().some((target) => target.words && !target.examples.length);
  return isReview() ? 0 : Math.min(regions.done, needsWords ? (words?.done ?? 0) : Infinity);
}

export function drawGrid() {
  const { state, view, scope, only, name } = page;
  const evidence = isSearch() && targetsInScope().map((each) => [each.id, each.words, each.examples.map((one) => one.example)]);
  const now = JSON.stringify([view, scope, only, name, evidence, state.batch, state.images]);
  if (now !== question) {
    question = now;
    restart();
  } else if (isSearch() && readyCount() !== readyThen) {
    readyThen = readyCount();
    fetchCards("rerank");
  }
  grid.cards.forEach((card) => card.paint());
}

export function restart() {
  generation++;
  readyThen = readyCount();
  Object.assign(grid, { cards: [], current: null, status: "loading" });
  $("grid").replaceChildren();
  $("scroller").scrollTop = 0;
  fetchCards("more");
}

// How many cards, from the first, must not move.
function settled() {
  const edge = $("scroller").getBoundingClientRect().bottom;
  return 1 + grid.cards.findLastIndex((card) => {
    card.wasSeen = !grid.isCovered && (card.wasSeen || card.element.getBoundingClientRect().top < edge);
    return card.wasSeen || card === grid.current || verdictOf(card.id);
  });
}

async function fetchCards(kind) {
  wanted = wanted === "rerank" ? wanted : kind;
  if (isFetching) return;
  isFetching = true;
  while (wanted) {
    await allSent();
    const [isRerank, asked] = [wanted === "rerank" && isSearch(), generation];
    wanted = null;
    const keep = grid.cards.slice(0, isRerank ? settled() : undefined).map((card) => card.id);
    const count = !isSearch() ? 60 : Math.min(60, Math.max(8, columns() * (keep.length ? 2 : 4)));
    try {
      const { view, scope, only, name } = page;
      const reply = await request("cards", { view, scope, only, name, keep, count });
      if (asked === generation) place(reply, isRerank, count);
    } catch (error) {
      if (asked === generation) Object.assign(grid, { status: "error", reason: error.message });
    }
  }
  isFetching = false;
  update();
  fillUp();
}

function place(reply, isRerank, count) {
  if (!grid.cards.length) grid.rankedAmong = readyCount();
  const kept = grid.cards.slice(0, isRerank ? settled() : undefined);
  const others = new Map(grid.cards.slice(kept.length).map((card) => [card.id, card]));
  const keptIds = new Set(kept.map((card) => card.id));
  const fresh = reply.cards
    .filter(({ id }) => !keptIds.has(id))
    .map((data) => (others.has(data.id) && others.get(data.id).data.target === data.target ? others.get(data.id) : new Card(data, grid.actions)));
  others.forEach((card) => card.element.remove());
  $("grid").append(...fresh.map((card) => card.element));
  grid.cards = [...kept, ...fresh];
  grid.status = reply.is_waiting ? "waiting" : reply.cards.length < count ? "end" : "more";
  grid.reason = reply.end;
  page.unmatched = reply.unmatched ?? page.unmatched;
  if (!grid.current && grid.cards.length) {
    const open = grid.cards.find((card) => !verdictOf(card.id));
    setCurrent(page.view === "results" && open ? open : grid.cards[0], page.view === "results" && !isTyping());
  }
}

export const isTyping = () => document.activeElement.matches("input:not([type=radio]), select");

export function fillUp() {
  const scroller = $("scroller");
  const isNearEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 350;
  const isLastLooked = grid.isCovered && grid.cards.slice(-3).includes(grid.current);
  if (grid.status === "more" && !isFetching && (isNearEnd || isLastLooked)) fetchCards("more");
  outline();
}

$("scroller").addEventListener("scroll", fillUp, { passive: true });
addEventListener("resize", fillUp);
$("grid").addEventListener("focusin", ({ target }) => {
  setCurrent(grid.cards.find((card) => card.element.contains(target)), false);
});

export function setCurrent(card, takesFocus = true) {
  grid.current?.setCurrent(false);
  (grid.current = card).setCurrent(true);
  if (!takesFocus) return;
  if (!document.querySelector("dialog[open]")) card.look.focus({ preventScroll: true });
  card.element.scrollIntoView({ block: "nearest" });
}

// Returns whether there was a card to move to.
export function move(steps) {
  const card = grid.cards[grid.cards.indexOf(grid.current) + steps];
  if (card) setCurrent(card);
  fillUp();
  return Boolean(card);
}

let isOutlining = false;

// Rough boxes are redrawn closely, one at a time, from the current card on. Those that may yet be
// ranked away are left, and a ranking goes first: the model is slow.
async function outline() {
  if (isOutlining) return;
  isOutlining = true;
  while (page.state && isSearch() && !isFetching && !isSending()) {
    const near = grid.cards.slice(0, settled() + (grid.isCovered ? 1 : 0));
    const start = Math.max(0, near.indexOf(grid.current) - columns());
    const card = near.slice(start).find(({ id, data }) => !data.is_outlined && !verdictOf(id));
    if (!card) break;
    card.data.is_outlined = true;
    const { box } = await request("outline", { id: card.id }).catch(() => ({})); // the rough box will do
    if (box && !verdictOf(card.id)) card.data.box = box;
    update();
  }
  isOutlining = false;
}

// `drawn` is the box of "yes, but it is here".
export async function answer(card, verdict, drawn = null) {
  const { data } = card;
  if (verdictOf(card.id) === "labeled" || (verdict === verdictOf(card.id) && !drawn)) return;
  const before = { box: data.box, is_drawn: data.is_drawn };
  Object.assign(data, { box: drawn ?? (data.is_drawn ? data.matched : data.box), is_drawn: Boolean(drawn) });
  const { id, target, score, matched, box, is_drawn } = data;
  const saved = change("answer", { id, verdict, target, score, matched, box, is_drawn });
  update();
  try {
    await saved;
    page.state.verdicts[id] = verdict;
    if (isSearch()) fetchCards("rerank");
  } catch (error) {
    Object.assign(data, before);
    complain(new Error(`That answer was not saved. ${error.message}`));
  }
  await refresh();
}

export async function undo() {
  try {
    const reply = await change("undo");
    const card = grid.cards.find(({ id, isPick }) => isPick && id === reply.card?.id);
    if (card && (card.data.is_drawn || reply.card.is_drawn)) Object.assign(card.data, reply.card);
    if (card) setCurrent(card);
    await refresh();
    if (reply.card && !card) restart();
    else if (isSearch()) fetchCards("rerank");
  } catch (error) {
    complain(error);
  }
}
