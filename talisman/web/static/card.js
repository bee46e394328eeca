// One card of the grid: a close-up, its frame and the answers; or, when browsing, just the image.

import { clock, element, iconButton } from "./dom.js";
import { Picture, around, whole } from "./picture.js";
import { page, targetOf, verdictOf } from "./store.js";

export class Card {
  // `actions` has `open(card)`, `draw(card)` and `answer(card, verdict)`.
  constructor(data, actions) {
    Object.assign(this, { data, id: data.id, isPick: "score" in data, closeUp: new Picture(), frame: new Picture() });
    const time = data.seconds != null && clock(data.seconds);
    const isMixed = page.state.targets.length > 1 && !targetOf(page.scope);
    const tag = [data.rank, isMixed && targetOf(data.target)?.name].filter(Boolean).join(" · ");
    this.look = element(
      "button.look",
      { "aria-label": `Open ${data.name}${time ? ` at ${time}` : ""}`, title: data.source, onclick: () => actions.open(this) },
      this.closeUp.element,
      tag && element("span.tag", {}, tag),
      element("span.caption", {}, element("span", {}, data.name), time && element("time", {}, time)),
    );
    const toggle = (verdict) => () => actions.answer(this, verdictOf(this.id) === verdict ? null : verdict);
    this.buttons = {
      no: iconButton("button.no", "no", "No", toggle("no")),
      here: iconButton("button.here", "here", "Yes, but it is here", () => actions.draw(this)),
      yes: iconButton("button.yes", "yes", "Yes", toggle("yes")),
    };
    const frame = element("span.frame", {}, this.frame.element);
    const below = this.isPick && element("div.below", {}, frame, Object.values(this.buttons));
    const selector = this.isPick ? "article.card" : "article.card.is-plain";
    this.element = element(selector, { "aria-label": data.name, "data-id": data.id }, this.look, below);
    this.setCurrent(false);
    this.paint();
  }

  // Only the current card is in the tab order; the arrow keys lead to the others.
  setCurrent(isCurrent) {
    this.element.classList.toggle("is-current", isCurrent);
    for (const button of this.element.querySelectorAll("button")) button.tabIndex = isCurrent ? 0 : -1;
  }

  paint() {
    const { data } = this;
    const verdict = this.isPick ? verdictOf(this.id) : null;
    const looks = JSON.stringify([verdict, data.box, data.is_drawn]);
    if (looks === this.looks) return;
    this.looks = looks;
    this.closeUp.show(data, around(data, data.box, this.isPick ? 4 / 3 : 16 / 10), data.box, 240);
    if (!this.isPick) return;
    this.frame.show(data, whole(data, 78 / 44), data.box, Math.max(78, this.closeUp.side / devicePixelRatio / 1.1));
    this.element.dataset.verdict = verdict ?? "";
    const pressed = { no: verdict === "no", yes: verdict === "yes", here: verdict === "yes" && Boolean(data.is_drawn) };
    for (const [name, button] of Object.entries(this.buttons)) button.setAttribute("aria-pressed", pressed[name]);
  }
}
