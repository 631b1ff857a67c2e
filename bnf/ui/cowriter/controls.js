// Binds the page's controls to the editor. Gradio runs this with `element`, `props`, `server`, `trigger` and `watch`.
// component.py defines MAX_LINES.

const MAX_SEED = 999_999_999;
/** Each click of a double click on these buttons counts. */
const REPEATABLE_ACTIONS = ["undo", "redo"];

const root = element.querySelector(".co-writer");
const view = new View(root, MAX_LINES);
let editor = null;

const getFieldName = (node) => node.closest("[data-field]")?.dataset.field;
const getLineId = (node) => node.closest("[data-line]")?.dataset.line;

function addLine(afterId, part = "sentence") {
  const line = editor.addLine(afterId);
  if (line) view.getTextarea(`${part} ${line.id}`).focus();
}

function answerQuestion(button) {
  const field = getFieldName(button);
  editor.answer(field, Number(button.dataset.doubt), button.dataset.fix);
  // The button is gone, and the keyboard's focus with it.
  (root.querySelector(".co-question button") ?? view.getButton("next")).focus({ preventScroll: true });
}

const ACTIONS = {
  plan: () => editor.generate("plan"),
  next: () => editor.generate("next"),
  finish: () => editor.generate("finish"),
  rewrite: (button) => editor.generate("rewrite", getLineId(button)),
  continue: (button) => editor.generate("continue", getLineId(button)),
  stop: () => {
    editor.stop();
    editor.notifyChange("stop");
  },
  undo: () => editor.navigateHistory("undo"),
  redo: () => editor.navigateHistory("redo"),
  append: () => addLine(null),
  insert: (button) => addLine(getLineId(button)),
  remove: (button) => {
    editor.edit((draft) => removeLine(draft, getLineId(button)));
    view.getButton("undo").focus({ preventScroll: true });
  },
  restart: () => {
    editor.restart();
    view.getTextarea("title").focus();
  },
  accept: answerQuestion,
  keep: answerQuestion,
  download: () => window.bnfCommon.downloadText("story.txt", formatPlainText(editor.draft), "text/plain"),
};

/** Enter moves down a line, and makes one at the end. In the title it asks for the first storyline. */
function handleEnter(field) {
  const [part, lineId] = field.split(" ");
  const { lines } = editor.draft;
  const below = lines[findLineIndex(editor.draft, lineId) + 1];
  if (part === "title") {
    view.getButton("next").focus();
    if (needsStoryline(editor.draft)) editor.generate("plan");
  } else if (below) {
    view.getTextarea(`${part} ${below.id}`).focus();
  } else {
    addLine(lines.at(-1).id, part);
  }
}

/** What a key press does, if anything. */
function findShortcutAction(event) {
  const command = event.ctrlKey || event.metaKey;
  const key = event.key.toLowerCase();
  if (event.isComposing) return null;
  if (key === "escape" && editor.run) return ACTIONS.stop;
  if (command && key === "z") return event.shiftKey ? ACTIONS.redo : ACTIONS.undo;
  if (command && key === "y") return ACTIONS.redo;
  if (command && key === "enter") return ACTIONS.next;
  if (key === "enter" && event.target.matches("textarea")) return () => handleEnter(getFieldName(event.target));
  return null;
}

function readSettingValue(control) {
  if (control.type === "checkbox") return control.checked;
  if (control.type === "range") return control.valueAsNumber;
  if (control.type === "number") return Math.min(Math.abs(Math.trunc(control.valueAsNumber || 0)), MAX_SEED);
  return control.value;
}

const LISTENERS = {
  click: ({ target, detail: clickCount }) => {
    const button = target.closest('[data-action]:not([aria-disabled="true"])');
    if (!button) return;
    // By the second click of a double click, another line's button may lie under the pointer.
    if (clickCount <= 1 || REPEATABLE_ACTIONS.includes(button.dataset.action)) ACTIONS[button.dataset.action](button);
  },
  keydown: (event) => {
    const action = findShortcutAction(event);
    if (!action) return;
    event.preventDefault();
    action();
  },
  beforeinput: ({ target, inputType }) => {
    editor.trackTypingStep(getFieldName(target), inputType, target.selectionStart !== target.selectionEnd);
  },
  input: ({ target }) => {
    const { setting } = target.dataset;
    if (setting) editor.edit((draft) => (draft[setting] = readSettingValue(target)), { step: `setting ${setting}` });
    else editor.type(getFieldName(target), target.value);
  },
  change: ({ target }) => {
    // A check that fails here is made again, and reported, before the model writes.
    if (getFieldName(target)) editor.check(getFieldName(target)).catch(() => {});
    else editor.render();
  },
};

/** Another window of this browser has changed the draft, or has ended the task and removed it. */
function handleStorageChange({ key, newValue }) {
  if (key !== editor.history.stored.key && key !== editor.saver?.stored.key) return;
  if (newValue === null && editor.saver) return trigger("closed");
  if (key === editor.history.stored.key && editor.run) editor.stop();
  editor.render();
}

/** The window is in use again, perhaps after the one that was to save the draft has been closed. */
function handleResume() {
  editor.notifyChange();
}

function openTask() {
  const task = props.value ? deepCopy(props.value) : null;
  if (task && task.key === editor?.task.key && !editor.closed) return;
  // Gradio may have made this component anew, and the editor of the old one must be closed too.
  window.bnfCoWriter?.close();
  editor = task && new Editor(view, task, server, () => trigger("closed"));
  window.bnfCoWriter = editor;
}

function listen(target, name, listener) {
  target.addEventListener(name, (event) => {
    if (editor && !editor.closed) listener(event);
  });
}

for (const [name, listener] of Object.entries(LISTENERS)) listen(root, name, listener);
listen(window, "storage", handleStorageChange);
listen(window, "focus", handleResume);
listen(window, "pageshow", handleResume);
window.bnfKeptWords.subscribe(() => editor?.render());
watch("value", openTask);
openTask();
