// Keys that move through a diff, and quoting a selected passage. Every page also works without this.

/** The first mark of each change. Removed words and those that replace them are one change. */
function changes() {
  const marks = [...document.querySelectorAll(".diff del, .diff ins, .sides.changed")];
  return marks.filter((mark) =>
    mark.closest(".sides") ? mark.matches(".sides") : !mark.previousSibling?.matches?.("del"),
  );
}

function moveThrough(stops, step) {
  const at = stops.indexOf(document.activeElement);
  const firstInView = stops.findIndex((stop) => stop.getBoundingClientRect().top >= 0);
  const from = at >= 0 ? at + step : (firstInView < 0 ? stops.length : firstInView) - (step < 0);
  const stop = stops[Math.min(Math.max(from, 0), stops.length - 1)];
  if (!stop) return;
  stop.tabIndex = -1;
  stop.focus({ preventScroll: true });
  stop.scrollIntoView({ block: stop.offsetHeight > innerHeight / 2 ? "start" : "center" });
}

/** The selected words. Where they hold both removed and added ones, those are marked as [-old-]{+new+}. */
function selectedPassage() {
  const selection = getSelection();
  const mark = selection.isCollapsed ? document.activeElement.closest(".diff ins, .diff del") : null;
  if (mark) return { text: mark.textContent, box: mark.closest("[data-component]") };
  const anchor = selection.anchorNode instanceof Element ? selection.anchorNode : selection.anchorNode?.parentElement;
  const box = anchor?.closest("[data-component]");
  if (!box || selection.isCollapsed) return null;
  const copy = selection.getRangeAt(0).cloneContents();
  // Side by side, a selection also runs through the column that it did not start in.
  const otherColumn = anchor.closest(".before") ? "div.text:not(.before)" : ".before";
  copy.querySelectorAll(`${otherColumn}, summary, .box-title, .remark`).forEach((part) => part.remove());
  const [removed, added] = ["del", "ins"].map((tag) => [...copy.querySelectorAll(tag)].filter((each) => each.textContent));
  if (removed.length && added.length) {
    removed.forEach((each) => (each.textContent = `[-${each.textContent}-]`));
    added.forEach((each) => (each.textContent = `{+${each.textContent}+}`));
  }
  return { text: copy.textContent, box };
}

function quote() {
  const [field, passage] = [document.querySelector("#passage"), selectedPassage()];
  if (!field) return;
  if (passage) {
    field.value = passage.text.trim();
    field.form.elements.component.value = passage.box.dataset.component;
    field.closest("details").open = true;
  }
  field.form.elements.text.focus();
}

const KEYS = {
  j: () => moveThrough(changes(), 1),
  k: () => moveThrough(changes(), -1),
  n: () => moveThrough([...document.querySelectorAll("[data-component]")], 1),
  p: () => moveThrough([...document.querySelectorAll("[data-component]")], -1),
  e: () => document.querySelectorAll(".fold").forEach((fold) => (fold.open = !fold.open)),
  c: quote,
};

document.addEventListener("keydown", (event) => {
  const isTyping = event.target.closest("input, textarea, select");
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey || !Object.hasOwn(KEYS, event.key)) return;
  if (!document.querySelector("[data-component]")) return;
  event.preventDefault();
  KEYS[event.key]();
});

/** Opens the folds round what a link points at. */
function unfold(hash) {
  let fold = document.getElementById(hash.slice(1));
  for (; (fold = fold?.closest("details")); fold = fold.parentElement) fold.open = true;
}

unfold(location.hash);
document.addEventListener("click", (event) => unfold(event.target.closest("a[href^='#']")?.hash ?? ""));

// Before the click, which would clear the selection.
document.addEventListener("pointerdown", (event) => event.target.closest("[data-quote]") && quote());
document.addEventListener("input", (event) => {
  if (event.target.id === "passage") event.target.form.elements.component.value = "";
});
