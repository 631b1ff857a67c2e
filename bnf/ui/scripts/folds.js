// Keeps the `details` elements that the visitor expanded open when the same search is rendered again.
// Gradio runs this with `element` and `watch` of the search's view.

const expandedKeys = new Set();

function getKey(details) {
  const { unfinished, finished } = element.querySelector("[data-unfinished], [data-finished]").dataset;
  const card = details.closest(".pair")?.querySelector("h3").textContent;
  return JSON.stringify([unfinished ?? finished, card, details.querySelector("summary").textContent]);
}

element.addEventListener("click", (event) => {
  const details = event.target.closest("summary")?.parentElement;
  if (details?.open) expandedKeys.delete(getKey(details));
  else if (details) expandedKeys.add(getKey(details));
});
watch("value", () => {
  for (const details of element.querySelectorAll("details")) details.open = expandedKeys.has(getKey(details));
});
