// Fills in a tab's form, from an example's button or from the page's link.
// Gradio runs this with `element`, `props` and `trigger` of an `Examples` row, when its tab is first shown.

const UNCHANGED = { __type__: "update" };

/** Set the fields to `values`, by name. Only the `select` event submits the form. */
function fillForm(values, { submit }) {
  props.value = props.fields.map(({ name }) => values[name] ?? UNCHANGED);
  trigger(submit ? "select" : "input");
}

/** Parse a query parameter as a value of `field`. Returns undefined if it is invalid. */
function parseValue(field, text) {
  if (field.kind === "text") return text;
  if (field.kind === "choice") return field.choices.find((choice) => String(choice) === text);
  if (field.kind === "number" && Number.isFinite(Number(text))) return Number(text);
  return undefined;
}

function readQueryValues() {
  const query = new URLSearchParams(location.search);
  if (query.get("tab") !== props.tab) return {};
  const linkedFields = props.fields.filter(({ name }) => query.has(name));
  return Object.fromEntries(linkedFields.map((field) => [field.name, parseValue(field, query.get(field.name))]));
}

element.addEventListener("click", (event) => {
  const button = event.target.closest("[data-example]");
  if (button) fillForm(props.examples[button.dataset.example], { submit: true });
});
window.bnfStartup.waitUntilVisible(element).then(() => fillForm(readQueryValues(), { submit: props.submit_on_open }));
