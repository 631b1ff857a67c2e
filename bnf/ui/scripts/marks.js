// The visitor's marks of pairs, and the download that includes them.
// Gradio runs this with `element`, `server` and `watch` of the search's view.
//
// Each round of a search renders the view again, so the marks are stored here, by `Pair.id`. A mark is resent until the
// server replies, and sessionStorage keeps it across a reload.

const STORAGE_KEY = "bnf-marks-2";
const NOTES = {
  sending: "Saving…",
  saved: "Your mark, with the pair, is saved.",
  waiting: "Your mark was received, and goes to lasting storage with the next upload.",
};
/** The values of the `mark` column, as in the feedback log. */
const CSV_VALUES = { true: "true inconsistency", false: "false inconsistency" };

// `judge` is a random id, by which the server counts two marks of one pair as one person's.
const { judge, marks } = loadState() ?? { judge: crypto.getRandomValues(new Uint32Array(4)).join("-"), marks: {} };
const inFlightIds = new Set();

function loadState() {
  try {
    return JSON.parse(sessionStorage.getItem(STORAGE_KEY));
  } catch {
    return null; // Storage can be disabled. Marks then last as long as the page.
  }
}

function setMark(pairId, mark) {
  marks[pairId] = mark;
  renderMarks();
  try {
    sessionStorage.setItem(STORAGE_KEY, JSON.stringify({ judge, marks }));
  } catch {
    // As in `loadState`.
  }
}

/** "true" or "false", or undefined if the pair has no mark or the server refused it. */
function getMarkValue(pairId) {
  return marks[pairId]?.error ? undefined : marks[pairId]?.value;
}

function renderMarks() {
  for (const card of element.querySelectorAll("[data-pair-id]")) {
    const { pairId } = card.dataset;
    for (const button of card.querySelectorAll("[data-mark]")) {
      button.setAttribute("aria-pressed", button.dataset.mark === getMarkValue(pairId));
    }
    card.querySelector("[data-mark-note]").textContent = marks[pairId]?.error ?? NOTES[marks[pairId]?.state] ?? "";
  }
}

/** One request per pair is in flight at a time, so that the last mark made is also the last one stored. */
async function sendMark(pairId) {
  if (inFlightIds.has(pairId)) return;
  inFlightIds.add(pairId);
  while (marks[pairId].state === "sending") {
    const mark = marks[pairId];
    const request = { pair: mark.pair, true: mark.value === "true", judge };
    const reply = await window.bnfCommon.retryUntilAnswered(() => server.mark_pair(request));
    if (marks[pairId] === mark) setMark(pairId, { value: mark.value, ...reply });
  }
  inFlightIds.delete(pairId);
}

/** Save the pairs on the screen as pairs.csv. The server has formatted every column but the last, `mark`. */
window.bnfDownloadPairs = () => {
  const { header, rows } = JSON.parse(element.querySelector("[data-csv]").dataset.csv);
  const lines = rows.map(([pairId, line]) => `${line},${CSV_VALUES[getMarkValue(pairId)] ?? ""}\r\n`);
  window.bnfCommon.downloadText("pairs.csv", `${header},mark\r\n${lines.join("")}`, "text/csv");
};

element.addEventListener("click", (event) => {
  const button = event.target.closest("[data-mark]");
  if (!button) return;
  const { pairId } = button.closest("[data-pair-id]").dataset;
  const pair = window.bnfResults.readRecords(["audit-result"]).pairs.find((shown) => shown.pair_id === pairId);
  setMark(pairId, { value: button.dataset.mark, state: "sending", pair });
  sendMark(pairId);
});
watch("value", renderMarks);
Object.keys(marks).forEach(sendMark);
