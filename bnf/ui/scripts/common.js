// Page-wide helpers: functions that components share, table sorting, and attribute fixes.

const RETRY_DELAY_MS = 1500;

window.bnfCommon = {
  /** Call `send` until it returns a reply. Gradio's server functions return `undefined` for any failed request. */
  async retryUntilAnswered(send) {
    while (true) {
      const reply = await send();
      if (reply) return reply;
      await new Promise((resolve) => setTimeout(resolve, RETRY_DELAY_MS));
    }
  },

  /** Save `text` as a UTF-8 file. It needs no request, so it works offline. */
  downloadText(filename, text, mediaType) {
    const href = URL.createObjectURL(new Blob([text], { type: `${mediaType};charset=utf-8` }));
    Object.assign(document.createElement("a"), { href, download: filename }).click();
  },
};

const compareTexts = new Intl.Collator("en").compare;

function compareCells(first, second) {
  const difference = Number(first) - Number(second);
  return Number.isNaN(difference) ? compareTexts(first, second) : difference;
}

// A click on a header sorts a `.sortable` table. A second click reverses the order, and empty cells stay last.
document.addEventListener("click", ({ target }) => {
  const header = target.closest(".sortable th");
  if (!header) return;
  const isAscending = header.getAttribute("aria-sort") !== "ascending";
  for (const other of header.parentElement.cells) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", isAscending ? "ascending" : "descending");

  const [body] = header.closest("table").tBodies;
  const getText = (row) => row.cells[header.cellIndex].textContent;
  const nonEmptyRows = [...body.rows].filter(getText);
  nonEmptyRows.sort((first, second) => compareCells(getText(first), getText(second)) * (isAscending ? 1 : -1));
  body.prepend(...nonEmptyRows);
});

/** Correct the attributes of Gradio's components for which it has no settings. */
function correctAttributes() {
  // WCAG 2.5.3: a button's accessible name must contain its visible text. Without `aria-label`, it is that text.
  for (const button of document.querySelectorAll("button.upload-container[aria-label]")) {
    if (button.textContent.trim()) button.removeAttribute("aria-label");
  }
  // Gradio gives every text field one fixed direction.
  for (const field of document.querySelectorAll(':is(input, textarea)[dir="ltr"]')) field.dir = "auto";
}

new MutationObserver(correctAttributes).observe(document.documentElement, {
  subtree: true,
  childList: true,
  attributeFilter: ["aria-label", "dir"],
});
