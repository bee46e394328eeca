// Exporting the accepted images, and saving the query.

import { $, complain, counted, element, tell, toast } from "./dom.js";
import { allSent, change, isReview, page, request } from "./store.js";

const FORMATS = [
  ["label-studio", "Label Studio", "Tasks with the pictures inside"],
  ["cvat", "CVAT", "Images, with hints as outlines"],
  ["coco", "COCO", "Images and annotations.json"],
  ["yolo", "YOLO", "Images, labels and data.yaml"],
  ["fiftyone", "FiftyOne", "A FiftyOneDataset"],
  ["images", "Folder of images", "Copies under their own names"],
  ["csv", "Spreadsheet", "picks.csv, with no images"],
];
const form = $("exporter").querySelector("form");
const quoted = (text) => (/^[\w./:-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);
const takesClasses = () => !["images", "csv"].includes(form.elements.format.value);

$("formats").append(
  ...FORMATS.map(([value, name, note], place) =>
    element("label", {}, element("input", { type: "radio", name: "format", value, checked: !place }), element("b", {}, name), element("small", {}, note)),
  ),
);
form.addEventListener("change", () => (form.elements.classes.disabled = !takesClasses()));

$("export").addEventListener("click", async () => {
  try {
    await allSent();
    const { classes, are_known } = await request("classes");
    const input = form.elements.classes;
    input.value = input.defaultValue = classes.join(", ");
    $("exporter-title").textContent = `Export ${counted(page.state.accepted, "accepted image")}`;
    $("classes-advice").textContent = are_known
      ? "Annotators see each image’s rank and box as a hint, which never comes back as a label."
      : "Only the query’s classes are known. Add all that your team labels: an object left unboxed is learned as background.";
    $("export-error").textContent = "";
    $("exporter").showModal();
    if (!are_known && takesClasses()) input.focus(), input.setSelectionRange(input.value.length, input.value.length);
  } catch (error) {
    complain(error);
  }
});

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const [submit, { format, classes }] = [form.querySelector(".primary"), form.elements];
  Object.assign(submit, { disabled: true, textContent: "Exporting…" });
  try {
    const listed = takesClasses() && classes.value !== classes.defaultValue ? classes.value : null;
    const { folder, images, notes } = await request("export", { format: format.value, classes: listed, scope: page.state.batch });
    $("exporter").close();
    const next = isReview()
      ? [element("p", {}, "When the labels come back:"), copyable("talisman labels import FILE")]
      : [element("p", {}, "To take labels back and pick nightly, stop this page and make its folder a fleet:"), copyable(`talisman init ${quoted(page.state.out)} --inbox ${quoted(page.state.title)}`)];
    tell(`Exported ${counted(images, "image")}`, copyable(folder), ...notes.map((note) => element("p.error", {}, note)), ...next);
  } catch (error) {
    $("export-error").textContent = error.message;
  }
  Object.assign(submit, { disabled: false, textContent: "Export" });
});

$("save-query").addEventListener("click", async () => {
  try {
    const { folder } = await change("save-query");
    const about = "It has the words, the examples and the accepted picks. Give it as --query, or as a fleet’s query setting.";
    tell("Saved the query", copyable(folder), element("p", {}, about));
  } catch (error) {
    complain(error);
  }
});

function copyable(text) {
  const onclick = () => navigator.clipboard.writeText(text).then(() => toast("Copied"), complain);
  return element("div.copyable", {}, element("code", {}, text), element("button", { onclick }, "Copy"));
}

for (const button of document.querySelectorAll("[data-close]")) {
  button.addEventListener("click", () => button.closest("dialog").close());
}
