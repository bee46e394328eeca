// An image seen through a window, with a box on it. A window is [left, top, width, height] in the image's pixels.

import { element } from "./dom.js";

const SIDES = [320, 640, 1280, 2560, 4096]; // few, so that the browser's cache serves several uses

export function whole(card, aspect) {
  const width = Math.max(card.width, card.height * aspect);
  return within(card, [0, 0, width, width / aspect]);
}

// The object with some of its surroundings.
export function around(card, box, aspect, margin = 1.5) {
  if (!box) return whole(card, aspect);
  const needed = Math.max(box[2] - box[0], (box[3] - box[1]) * aspect);
  const filling = Math.min(card.width, card.height * aspect);
  const width = Math.max(needed, Math.min(filling, Math.max(needed * margin, card.width / 12)));
  return within(card, [(box[0] + box[2] - width) / 2, (box[1] + box[3] - width / aspect) / 2, width, width / aspect]);
}

// The window moved onto the image; or centred on it, where it is the larger.
export function within(card, [left, top, width, height]) {
  const place = (start, length, side) => (length > side ? (side - length) / 2 : clamp(start, 0, side - length));
  return [place(left, width, card.width), place(top, height, card.height), width, height];
}

export const clamp = (value, least, most) => Math.min(Math.max(value, least), most);

export class Picture {
  constructor() {
    const onerror = () => this.element.classList.add("is-missing");
    const onload = () => this.element.classList.remove("is-missing");
    this.image = element("img", { alt: "", draggable: "false", decoding: "async", onerror, onload });
    this.box = element("span.box");
    this.element = element("span.picture", {}, this.image, this.box);
  }

  // `pixels` is how wide it is on the screen.
  show(card, window, box, pixels) {
    const longest = Math.max(card.width, card.height);
    const needed = Math.min(longest, (longest * pixels * devicePixelRatio) / window[2]);
    const side = SIDES.find((each) => each >= needed) ?? SIDES.at(-1);
    if (card.id !== this.id) this.image.removeAttribute("src"); // or the last image would show under this box
    if (card.id !== this.id || side > this.side) {
      this.image.src = `/images/${card.id}?side=${side}`;
      Object.assign(this, { id: card.id, side });
    }
    place(this.image, [0, 0, card.width, card.height], window);
    this.box.hidden = !box;
    if (box) place(this.box, box, window);
    return this;
  }
}

function place(part, [x1, y1, x2, y2], [left, top, width, height]) {
  const percent = (length, side) => `${(100 * length) / side}%`;
  Object.assign(part.style, {
    left: percent(x1 - left, width),
    top: percent(y1 - top, height),
    width: percent(x2 - x1, width),
    height: percent(y2 - y1, height),
  });
}
