// Lists the kept words, and handles and logs the visitor's decisions on flagged words in the element `props.target_id`.
// Gradio runs this with `element`, `props`, `server`, `trigger` and `watch` of bnf/ui/word_choices.py's component.

/** A logged sentence has at most this many UTF-16 code units on each side of its word. */
const MAX_CONTEXT_LENGTH = 240;

const { addWord, listWords, normalizeWord, removeWord, subscribe } = window.bnfKeptWords;
const pageId = crypto.getRandomValues(new Uint32Array(4)).join("-");
/** The suggestions that were accepted for one text, by typed word, where there is no field to edit. */
let accepted = { accepted_text: "", accepted_fixes: {} };

const isInTarget = (node) => Boolean(node.closest?.(`#${props.target_id}`));

function renderWords() {
  const buttons = listWords().map((word) => {
    const button = Object.assign(document.createElement("button"), { type: "button", className: "choice" });
    return Object.assign(button, { textContent: word, ariaLabel: `Stop keeping “${word}”`, dir: "auto" });
  });
  element.querySelector(".kept-words").hidden = buttons.length === 0;
  element.querySelector(".kept-words span").replaceChildren(...buttons);
}

function updateValue() {
  props.value = { kept: listWords(), ...accepted };
  renderWords();
}

/** Send the decision with the sentence around it. The server counts offsets in code points. */
function logDecision(text, { start, end, replacement }) {
  const before = text.slice(Math.max(0, start - MAX_CONTEXT_LENGTH), start).toWellFormed();
  const after = text.slice(end, end + MAX_CONTEXT_LENGTH).toWellFormed();
  const sentenceBreak = /(?<=(?<!\b(?:Mrs?|Ms|Dr|St))[.!?]["”]?)\s+|\s*\n\s*/u;
  const [prefix, suffix] = [before.split(sentenceBreak).at(-1), after.split(sentenceBreak)[0]];
  const word = text.slice(start, end);
  const offset = [...prefix].length;
  const decision = { text: prefix + word + suffix, start: offset, end: offset + [...word].length, replacement };
  window.bnfCommon.retryUntilAnswered(() => server.record_decision({ decision, page_id: pageId }));
}

/** Handle a button of `render_choices` in bnf/viz/title.html. */
function handleChoice(button) {
  const { checkedText } = button.closest("[data-checked-text]").dataset;
  const edits = JSON.parse(button.dataset.edits);
  const getWord = ({ start, end }) => checkedText.slice(start, end);
  for (const edit of edits) logDecision(checkedText, edit);
  if (edits[0].replacement === null) {
    addWord(getWord(edits[0]));
  } else if (props.field_id) {
    const field = document.querySelector(`#${props.field_id} :is(input, textarea)`);
    return window.bnfSpans.applyEdits(field, checkedText, edits);
  } else {
    const earlierFixes = accepted.accepted_text === checkedText ? accepted.accepted_fixes : {};
    const fixes = Object.fromEntries(edits.map((edit) => [getWord(edit), edit.replacement]));
    accepted = { accepted_text: checkedText, accepted_fixes: { ...earlierFixes, ...fixes } };
    updateValue();
  }
  trigger("input");
}

// By the second click of a double click, another word's button may lie under the pointer.
document.addEventListener("click", ({ target, detail: clickCount }) => {
  const button = target.closest("[data-edits]");
  if (button && clickCount <= 1 && element.isConnected && isInTarget(button)) handleChoice(button);
});
element.addEventListener("click", ({ target, detail: clickCount }) => {
  if (!target.matches("button") || clickCount > 1) return;
  const word = target.textContent;
  removeWord(word);
  element.querySelector("button")?.focus();
  const shown = document.querySelector(`#${props.target_id} [data-checked-text]`)?.dataset.checkedText ?? "";
  if (normalizeWord(shown).includes(normalizeWord(word))) trigger("input");
});
// The co-writer applies its own decisions, and reports them with this event.
document.addEventListener("bnf-word-decision", ({ target, detail }) => {
  if (element.isConnected && isInTarget(target)) logDecision(detail.text, detail);
});
subscribe(updateValue);
watch("value", renderWords);
updateValue();
