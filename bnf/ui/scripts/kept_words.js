// The visitor's kept words, stored in localStorage as `{"format": 1, "value": [word, ...]}` and shared by all windows.

const STORAGE_KEY = "bnf-kept-words";
const STORAGE_FORMAT = 1;
const CHANGE_EVENT = "bnf-kept-words-change";

/** Set once storage has failed or holds another format, which is then left untouched. */
let memoryFallback = null;

/** The form in which words are compared. */
const normalizeWord = (word) => word.normalize().toLowerCase().replaceAll("’", "'");

function listWords() {
  if (memoryFallback) return memoryFallback;
  try {
    const { format, value } = JSON.parse(localStorage.getItem(STORAGE_KEY)) ?? { format: STORAGE_FORMAT, value: [] };
    if (format === STORAGE_FORMAT) return value.filter((word) => typeof word === "string");
  } catch {
    // Storage is blocked, or its value is invalid.
  }
  return (memoryFallback = []);
}

function storeWords(value) {
  try {
    if (memoryFallback) memoryFallback = value;
    else localStorage.setItem(STORAGE_KEY, JSON.stringify({ format: STORAGE_FORMAT, value }));
  } catch {
    memoryFallback = value;
  }
  window.dispatchEvent(new Event(CHANGE_EVENT));
}

const listWordsExcept = (word) => listWords().filter((other) => normalizeWord(other) !== normalizeWord(word));

window.bnfKeptWords = {
  normalizeWord,
  listWords,
  addWord: (word) => storeWords([...listWordsExcept(word), word]),
  removeWord: (word) => storeWords(listWordsExcept(word)),
  clearWords() {
    memoryFallback = null;
    storeWords([]);
  },
  /** Call `listener` after each change, in this window or another. */
  subscribe(listener) {
    window.addEventListener(CHANGE_EVENT, listener);
    window.addEventListener("storage", ({ key }) => [STORAGE_KEY, null].includes(key) && listener());
  },
};
