// Starting a target: from words, or from pictures and label files that are dropped, pasted or chosen.

import { $, complain, toast } from "./dom.js";
import { grid, setCurrent } from "./grid.js";
import { change, isReview, page, showResults } from "./store.js";
import { open } from "./viewer.js";

const LABEL_FILE = /\.(json|xml|zip)$/i;
const takesFiles = (data) => page.state && !isReview() && data.types.includes("Files");

$("ask").addEventListener("submit", async (event) => {
  event.preventDefault();
  const input = event.target.elements.words;
  const words = input.value.trim();
  if (!words) return;
  try {
    // Doubled, an @ is a plain sign and starts no condition.
    const { target } = await change("targets", { name: words.split(";")[0].replaceAll("@", "@@"), words });
    input.value = "";
    input.blur();
    await showResults(target);
  } catch (error) {
    complain(error);
  }
});

// Pictures that come with a label file are its images. Others are opened, to be boxed.
async function take(files) {
  const send = (path, file) => change(`${path}?name=${encodeURIComponent(file.name)}`, file).catch(complain);
  const labelFiles = files.filter((file) => LABEL_FILE.test(file.name));
  const sent = await Promise.all(files.filter((file) => !labelFiles.includes(file)).map((file) => send("pictures", file)));
  const pictures = sent.filter(Boolean);
  if (pictures.length && !labelFiles.length) open(pictures);
  for (const file of labelFiles) {
    const reply = await send("labels", file);
    if (!reply) continue;
    toast(reply.note);
    await showResults(null);
  }
}

function choose(accept) {
  Object.assign($("files"), { accept, value: "" }).click();
}

$("way-box").addEventListener("click", () => grid.cards.length && setCurrent(grid.cards[0]));
$("way-picture").addEventListener("click", () => choose("image/*,.heic,.tif,.tiff"));
$("way-labels").addEventListener("click", () => choose(".json,.xml,.zip,image/*"));
$("files").addEventListener("change", ({ target }) => take([...target.files]));

addEventListener("paste", ({ clipboardData }) => takesFiles(clipboardData) && take([...clipboardData.files]));
addEventListener("dragover", (event) => {
  event.preventDefault();
  $("dropping").hidden = !takesFiles(event.dataTransfer);
});
addEventListener("dragleave", ({ relatedTarget }) => ($("dropping").hidden ||= !relatedTarget));
addEventListener("drop", (event) => {
  event.preventDefault();
  $("dropping").hidden = true;
  if (takesFiles(event.dataTransfer)) take([...event.dataTransfer.files]);
});
