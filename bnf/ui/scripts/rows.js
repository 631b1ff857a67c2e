// A click on a row of the table of inputs marks it as selected, and fires the table's `select` event.

element.addEventListener("click", (event) => {
  const row = event.target.closest("[data-row]");
  if (!row) return;
  element.querySelector("[aria-current]")?.removeAttribute("aria-current");
  row.setAttribute("aria-current", "true");
  trigger("select");
});
