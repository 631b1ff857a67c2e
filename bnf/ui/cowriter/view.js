// Renders a draft. Fields are created once and then only updated, so that the caret and the focus stay where they are.

/** Change text only when it differs: else a screen reader repeats it. */
function setContent(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

function createNode(tag, text, attributes = {}) {
  const node = document.createElement(tag);
  node.textContent = text;
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

/** Unlike `disabled`, this lets a button keep the keyboard's focus. */
function setEnabled(button, enabled) {
  button.setAttribute("aria-disabled", String(!enabled));
}

/** Replace only the range that differs from `text`. Assigning to `value` would move the caret to the end. */
function updateFieldText(field, text) {
  const { value: oldText, selectionEnd: caret } = field;
  const commonLength = Math.min(oldText.length, text.length);
  let [prefixLength, suffixLength] = [0, 0];
  while (prefixLength < commonLength && oldText[prefixLength] === text[prefixLength]) prefixLength++;
  while (suffixLength < commonLength && oldText.at(-1 - suffixLength) === text.at(-1 - suffixLength)) suffixLength++;
  // Where prefix and suffix overlap, several ranges give `text`. The one that ends nearest to the caret is taken.
  suffixLength = Math.min(suffixLength, Math.max(commonLength - prefixLength, oldText.length - caret));
  const [start, end] = [Math.min(prefixLength, commonLength - suffixLength), oldText.length - suffixLength];
  const selectionMode = start <= caret && caret <= end ? "end" : "preserve";
  field.setRangeText(text.slice(start, text.length - suffixLength), start, end, selectionMode);
}

/** A textarea cannot style its words. Behind it lies a copy of its text, which has the marks and sets its height. */
function buildHighlightNodes(passage, doubts, markTyped) {
  const typed = new Set(markTyped ? findTypedWords(passage).map((word) => word.start) : []);
  const parts = [];
  let position = 0;
  let afterTyped = false;
  for (const word of findWords(passage.text)) {
    const isTypedWord = typed.has(word.start);
    const isFlagged = doubts.some((doubt) => isOverlapping(doubt, word));
    const gap = createNode("span", passage.text.slice(position, word.start));
    gap.classList.toggle("co-typed", afterTyped && isTypedWord);
    const span = createNode("span", word.text);
    span.classList.toggle("co-typed", isTypedWord);
    span.classList.toggle("co-doubted", isFlagged);
    parts.push(gap, span);
    position = word.end;
    afterTyped = isTypedWord;
  }
  // The space gives a final line break its height.
  return [...parts, `${passage.text.slice(position)} `];
}

function buildQuestionNode(doubt, number) {
  const attributes = { class: "co-question", role: "group", "aria-label": `About “${doubt.text}”` };
  const question = createNode("div", "", attributes);
  question.append(createNode("span", `You wrote “${doubt.text}”. Did you mean`));
  for (const fix of doubt.suggestions) {
    question.append(createNode("button", fix, { "data-action": "accept", "data-doubt": number, "data-fix": fix }));
  }
  question.append(createNode("button", `Keep “${doubt.text}”`, { "data-action": "keep", "data-doubt": number }));
  return question;
}

function describeAuthor(passage) {
  if (isBlank(passage)) return "";
  if (!isTyped(passage)) return "Written by the assistant";
  return passage.generated ? "Written by the assistant and edited by you" : "Written by you";
}

/** The action to suggest, if any, and a sentence that says why. */
function suggestNextAction(draft) {
  const unwritten = findEmptyLines(draft).length;
  if (isBlank(draft.title)) return ["plan", "Type a title, then ask for a storyline."];
  if (needsStoryline(draft)) return ["plan", "Ask for a storyline: one idea for each sentence."];
  if (hasStaleStoryline(draft)) {
    const action = unwritten === draft.lines.length ? "plan" : "next";
    return [isComplete(draft) ? null : action, "This storyline was planned for another title, genre or length."];
  }
  if (isComplete(draft)) return [null, "The story is complete. You can still change any part of it."];
  if (unwritten === draft.lines.length) return ["next", "Change the storyline if you like, then write or ask."];
  return ["next", `${draft.lines.length - unwritten} of ${draft.lines.length} sentences are written.`];
}

class View {
  constructor(root, maxLines) {
    this.root = root;
    this.maxLines = maxLines;
    this.list = root.querySelector(".co-lines");
  }

  getButton(action) {
    return this.root.querySelector(`[data-action="${action}"]`);
  }

  getTextarea(field) {
    return this.root.querySelector(`[data-field="${field}"] textarea`);
  }

  /** `writing` is null, or says what the model is doing and for which line. */
  render({ draft, questions, writing, notice, saving, canUndo, canRedo, isInStudy }) {
    this.renderSettings(draft);
    this.renderLines(draft, writing);
    for (const [field, passage] of getPassages(draft)) this.renderPassage(field, passage, questions.get(field) ?? []);

    const [suggested, advice] = questions.size ? [null, "Please answer the question first."] : suggestNextAction(draft);
    for (const action of ["plan", "next", "finish"]) {
      setEnabled(this.getButton(action), !writing);
      this.getButton(action).classList.toggle("co-suggested", action === suggested && !writing);
    }
    setEnabled(this.getButton("stop"), Boolean(writing));
    setEnabled(this.getButton("undo"), canUndo);
    setEnabled(this.getButton("redo"), canRedo);
    setEnabled(this.getButton("append"), draft.lines.length < this.maxLines);
    const finished = isComplete(draft) && !writing;
    this.root.dataset.finished = finished;
    this.getButton("download").classList.toggle("co-suggested", finished && !isInStudy);

    const status = this.root.querySelector(".co-status");
    setContent(status, notice ?? writing?.statusText ?? advice);
    status.classList.toggle("co-notice", Boolean(notice));
    setContent(this.root.querySelector(".co-saving"), saving);
  }

  hideSettings(names) {
    for (const control of this.root.querySelectorAll("[data-setting]")) {
      control.parentElement.hidden = names.includes(control.dataset.setting);
    }
    const options = this.root.querySelector(".co-options");
    options.hidden = [...options.querySelectorAll(":scope > div")].every((setting) => setting.hidden);
  }

  renderSettings(draft) {
    for (const control of this.root.querySelectorAll("[data-setting]")) {
      const value = draft[control.dataset.setting];
      if (control.type === "checkbox") control.checked = value;
      else if (control.value !== String(value) && !control.matches("[type=number]:focus")) control.value = value;
    }
    setContent(this.root.querySelector(".co-diversity"), draft.diversity.toFixed(2));
  }

  renderLines(draft, writing) {
    const rows = new Map([...this.list.children].map((row) => [row.dataset.line, row]));
    for (const [id, row] of rows) {
      if (findLineIndex(draft, id) < 0) row.remove();
    }
    draft.lines.forEach((line, index) => {
      const row = rows.get(line.id) ?? this.createRow(line.id);
      if (this.list.children[index] !== row) this.list.insertBefore(row, this.list.children[index] ?? null);
      for (const labelled of row.querySelectorAll("[data-label]")) {
        labelled.setAttribute("aria-label", labelled.dataset.label.replace("#", index + 1));
      }
      const isLast = index === draft.lines.length - 1;
      const rewrite = row.querySelector('[data-action="rewrite"]');
      setEnabled(rewrite, !writing && !isBlank(line.sentence));
      setEnabled(row.querySelector('[data-action="continue"]'), !writing && !isBlank(line.sentence) && !isLast);
      setEnabled(row.querySelector('[data-action="insert"]'), draft.lines.length < this.maxLines);
      row.classList.toggle("co-empty", isBlank(line.sentence));
      row.setAttribute("aria-busy", String(writing?.lineId === line.id));
    });
    this.root.classList.toggle("co-no-lines", draft.lines.length === 0);
  }

  createRow(id) {
    const row = this.root.querySelector("template").content.firstElementChild.cloneNode(true);
    row.dataset.line = id;
    row.querySelector(".co-item").dataset.field = `item ${id}`;
    row.querySelector(".co-sentence").dataset.field = `sentence ${id}`;
    return row;
  }

  renderPassage(field, passage, doubts) {
    const box = this.root.querySelector(`[data-field="${field}"]`);
    const textarea = box.querySelector("textarea");
    // What is being typed is already in the draft, so this never fires for it.
    if (textarea.value !== passage.text) updateFieldText(textarea, passage.text);
    textarea.setAttribute("aria-description", describeAuthor(passage));

    const shown = JSON.stringify([passage, doubts]);
    if (box.shownPassage === shown) return;
    box.shownPassage = shown;
    box.querySelector(".co-copy").replaceChildren(...buildHighlightNodes(passage, doubts, field !== "title"));

    // Buttons that were made anew between a press and its release would lose the click.
    const serialized = JSON.stringify(doubts.map((doubt) => [doubt.text, doubt.suggestions]));
    if (box.shownQuestions === serialized) return;
    box.shownQuestions = serialized;
    box.querySelector(".co-questions").replaceChildren(...doubts.map(buildQuestionNode));
  }

  /** Bring the first question into view, unless the person is typing: their next space would answer it. */
  focusFirstQuestion() {
    if (!document.activeElement?.matches("textarea, input")) this.root.querySelector(".co-question button")?.focus();
  }
}
