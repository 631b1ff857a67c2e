// Persists a form's unsent answers in localStorage, by input name. Gradio runs this with `element` and `watch`.

function loadAnswers(storageKey) {
  try {
    return JSON.parse(localStorage.getItem(storageKey)) ?? {};
  } catch {
    return {};
  }
}

const getStorageKey = () => element.querySelector("[data-storage-key]")?.dataset.storageKey;

/** Gradio reuses the previous form's DOM nodes, so every input is assigned, including those without an answer. */
function restoreAnswers() {
  const answers = new Map(Object.entries(loadAnswers(getStorageKey())));
  for (const input of element.querySelectorAll("input, textarea")) {
    if (input.type === "radio") input.checked = answers.get(input.name) === input.value;
    else input.value = answers.get(input.name) ?? "";
  }
}

element.addEventListener("input", () => {
  try {
    localStorage.setItem(getStorageKey(), window.bnfStudy.serializeAnswers(element));
  } catch {
    // Storage is blocked or full. The answers remain in the form.
  }
});
watch("value", restoreAnswers);
restoreAnswers();
