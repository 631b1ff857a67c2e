// The draft and its editing rules. Nothing here touches the page, the storage or the server.
// `Manuscript` in bnf/story/manuscript.py documents the draft's shape.

const { alignWords, findWords, isOverlapping, mapSpans } = window.bnfSpans;

const deepCopy = (value) => JSON.parse(JSON.stringify(value));
const areEqual = (first, second) => JSON.stringify(first) === JSON.stringify(second);
const createRandomId = () => crypto.getRandomValues(new Uint32Array(1))[0].toString(36);

/** A passage as the model wrote it, or an empty one. */
const createPassage = (generated = "") => ({ text: generated, generated });
const createLine = (item = "") => ({ id: createRandomId(), item: createPassage(item), sentence: createPassage() });

const isBlank = (passage) => passage.text.trim() === "";
const isTyped = (passage) => !isBlank(passage) && passage.text !== passage.generated;
const findLineIndex = (draft, lineId) => draft.lines.findIndex((line) => line.id === lineId);

/** Every passage by the name of its field: "title", "item ID" or "sentence ID". */
function getPassages(draft) {
  const passages = new Map([["title", draft.title]]);
  for (const line of draft.lines) {
    passages.set(`item ${line.id}`, line.item);
    passages.set(`sentence ${line.id}`, line.sentence);
  }
  return passages;
}

/** The person's words: those outside the longest common subsequence of the passage and what the model wrote. */
function findTypedWords(passage) {
  const words = findWords(passage.text);
  const aligned = alignWords(words, findWords(passage.generated));
  return words.filter((word) => !aligned.has(word));
}

/** The inputs of a storyline, which are compared to detect that it is stale. */
const serializePlanInputs = (draft) => JSON.stringify([draft.title.text.trim(), draft.genre, draft.length]);
const needsStoryline = (draft) => !draft.planned_for && draft.lines.every((line) => isBlank(line.item));
const hasStaleStoryline = (draft) => Boolean(draft.planned_for) && draft.planned_for !== serializePlanInputs(draft);
const findEmptyLines = (draft) => draft.lines.filter((line) => isBlank(line.sentence));
const isComplete = (draft) => !needsStoryline(draft) && draft.lines.length > 0 && findEmptyLines(draft).length === 0;

function formatPlainText(draft) {
  const items = draft.lines.map((line) => line.item.text.trim()).filter(Boolean);
  const sentences = draft.lines.map((line) => line.sentence.text.trim()).filter(Boolean);
  return `${draft.title.text}\n\n${items.join("; ")}\n\n${sentences.join("\n")}\n`;
}

// Each function below mutates its `draft`, which is a copy made by `DraftHistory.change`.

function setText(draft, field, text) {
  const passage = getPassages(draft).get(field);
  if (!passage) return; // Another window has just removed the line.
  passage.text = text;
  if (isBlank(passage)) passage.generated = "";
}

/** Replace the model's lines by a new storyline. A line that holds the person's words stays where it is. */
function applyStoryline(draft, items, basis) {
  const lines = [];
  for (let index = 0; index < Math.max(items.length, draft.lines.length); index++) {
    const line = draft.lines[index];
    if (line && (isTyped(line.item) || isTyped(line.sentence))) {
      lines.push(line);
    } else if (index < items.length) {
      // The id stays, so that a caret in this line does too.
      lines.push({ ...createLine(items[index]), id: line?.id ?? createRandomId() });
    }
  }
  draft.lines = lines;
  draft.planned_for = basis;
  draft.followed = [];
}

/** Apply the replanned items to the lines `requested`, except where the person has since typed. */
function applyReplannedItems(draft, requested, { items, followed }) {
  requested.forEach((snapshot, index) => {
    const line = draft.lines[findLineIndex(draft, snapshot.id)];
    if (areEqual(line, snapshot) && items[index] !== snapshot.item.text) line.item = createPassage(items[index]);
  });
  draft.followed = followed;
}

/** Put the model's sentence in the line that it was asked for, unless the person has since typed there. */
function applySentence(draft, requested, sentence) {
  const line = draft.lines[findLineIndex(draft, requested.id)];
  if (line?.sentence.text === requested.sentence.text) line.sentence = createPassage(sentence);
}

/** Empty the model's sentences after a line. The person's stay. */
function clearAfter(draft, lineId) {
  for (const line of draft.lines.slice(findLineIndex(draft, lineId) + 1)) {
    if (!isTyped(line.sentence)) line.sentence = createPassage();
  }
  draft.followed = []; // The emptied lines' ideas may not have followed the person's sentences yet.
}

/** Add a line after another, or else at the end. */
function insertLine(draft, line, afterId) {
  const index = afterId ? findLineIndex(draft, afterId) + 1 : draft.lines.length;
  draft.lines.splice(index, 0, line);
}

function removeLine(draft, lineId) {
  draft.lines = draft.lines.filter((line) => line.id !== lineId);
}

/** Empty the story. The settings and the kept words stay, and the seed moves on, so that another story comes. */
function resetDraft(draft, title) {
  draft.title = { text: title, generated: "" };
  draft.lines = [];
  draft.planned_for = "";
  draft.followed = [];
  draft.seed += 1;
}
