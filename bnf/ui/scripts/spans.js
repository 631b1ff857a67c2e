// Words and their spans, and where a span lies after its text was edited. Offsets count UTF-16 code units.

const WORD = /[\p{L}\p{N}][\p{L}\p{N}\p{M}]*(?:['’][\p{L}\p{N}\p{M}]+)*/gu;

/** The words of `text`, each with `text`, `start` and `end`. */
function findWords(text) {
  const matches = [...text.matchAll(WORD)];
  return matches.map((match) => ({ text: match[0], start: match.index, end: match.index + match[0].length }));
}

/** A longest common subsequence of two lists of words, as a map from the words of `before` to those of `after`. */
function alignWords(before, after) {
  const aligned = new Map();
  let [start, beforeEnd, afterEnd] = [0, before.length, after.length];
  // The common prefix and suffix stay out of the table, whose size is quadratic.
  while (start < Math.min(beforeEnd, afterEnd) && before[start].text === after[start].text) {
    aligned.set(before[start], after[start++]);
  }
  while (start < Math.min(beforeEnd, afterEnd) && before[beforeEnd - 1].text === after[afterEnd - 1].text) {
    aligned.set(before[--beforeEnd], after[--afterEnd]);
  }
  const [rows, columns] = [before.slice(start, beforeEnd), after.slice(start, afterEnd)];
  // lengths[i][j] is the length of the subsequence of the first i rows and the first j columns.
  const lengths = Array.from({ length: rows.length + 1 }, () => new Uint16Array(columns.length + 1));
  rows.forEach((row, i) => {
    columns.forEach((column, j) => {
      const withoutMatch = Math.max(lengths[i][j + 1], lengths[i + 1][j]);
      lengths[i + 1][j + 1] = row.text === column.text ? lengths[i][j] + 1 : withoutMatch;
    });
  });
  for (let [i, j] = [rows.length, columns.length]; i > 0 && j > 0; ) {
    if (lengths[i][j] === lengths[i][j - 1]) j--;
    else if (rows[i - 1].text === columns[j - 1].text) aligned.set(rows[--i], columns[--j]);
    else i--;
  }
  return aligned;
}

const isOverlapping = (first, second) => first.start < second.end && second.start < first.end;

/** `spans` of the text `before`, with their offsets in `after`. A span whose words were edited is left out. */
function mapSpans(spans, before, after) {
  if (before === after) return spans;
  const words = findWords(before);
  const aligned = alignWords(words, findWords(after));
  return spans.flatMap((span) => {
    const spanWords = words.filter((word) => isOverlapping(word, span));
    if (spanWords.length === 0 || !spanWords.every((word) => aligned.has(word))) return [];
    const shift = aligned.get(spanWords[0]).start - spanWords[0].start;
    const [start, end] = [span.start + shift, span.end + shift];
    return after.slice(start, end) === before.slice(span.start, span.end) ? [{ ...span, start, end }] : [];
  });
}

/**
 * Apply `edits`, which were computed for `baseText`, to the current text of `field`. Each edit has `start`, `end` and
 * `replacement`, and they are in text order. Other text and the caret stay, and no request is made.
 */
function applyEdits(field, baseText, edits) {
  const mappedEdits = mapSpans(edits, baseText, field.value);
  for (const { replacement, start, end } of mappedEdits.toReversed()) field.setRangeText(replacement, start, end);
  if (mappedEdits.length > 0) field.dispatchEvent(new Event("input", { bubbles: true }));
}

window.bnfSpans = { alignWords, applyEdits, findWords, isOverlapping, mapSpans };
