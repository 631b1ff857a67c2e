// The draft as it stands, with the steps before and after it, kept in the browser's storage.

const MAX_UNDO_STEPS = 200;
const STORAGE_FORMAT = 1;

/** A value in the browser's storage, which all its windows share. Where storage fails, the value lives in memory. */
class StoredValue {
  constructor(key, initial) {
    this.key = key;
    this.value = initial;
    this.isAvailable = true;
    this.lastReadText = null;
  }

  /** The newest value, whichever window wrote it. */
  read() {
    try {
      const text = localStorage.getItem(this.key);
      if (text && text !== this.lastReadText) {
        this.lastReadText = text;
        const { format, value } = JSON.parse(text);
        if (format === STORAGE_FORMAT) this.value = value;
      }
    } catch {
      this.isAvailable = false;
    }
    return this.value;
  }

  write(value) {
    this.value = value;
    try {
      const text = JSON.stringify({ format: STORAGE_FORMAT, value });
      localStorage.setItem(this.key, text);
      this.lastReadText = text;
      this.isAvailable = true;
    } catch {
      this.isAvailable = false;
    }
  }
}

/** Every change starts from the newest draft in storage, so that no window can put an older one back. */
class DraftHistory {
  constructor(key, firstDraft) {
    this.stored = new StoredValue(key, { draft: firstDraft, past: [], future: [], step: null, takes: {} });
  }

  get draft() {
    return this.stored.read().draft;
  }

  get canUndo() {
    return this.stored.read().past.length > 0;
  }

  get canRedo() {
    return this.stored.read().future.length > 0;
  }

  /** Apply `edit` to a copy of the draft. Changes in a row that name the same `step` are undone together. */
  change(edit, step = createRandomId()) {
    const state = this.stored.read();
    const draft = deepCopy(state.draft);
    edit(draft);
    if (areEqual(draft, state.draft)) return;
    const past = step === state.step ? state.past : [...state.past, state.draft].slice(-MAX_UNDO_STEPS);
    this.store({ ...state, draft, past, future: [], step });
  }

  undo() {
    const state = this.stored.read();
    const future = [...state.future, state.draft];
    this.store({ ...state, draft: state.past.at(-1), past: state.past.slice(0, -1), future, step: null });
  }

  redo() {
    const state = this.stored.read();
    const past = [...state.past, state.draft];
    this.store({ ...state, draft: state.future.at(-1), past, future: state.future.slice(0, -1), step: null });
  }

  /** How often the model has written `part`. Undo leaves the count alone, so that asking again gives something else. */
  getRetryCount(part) {
    return this.stored.read().takes[part] ?? 0;
  }

  incrementRetryCount(part) {
    const state = this.stored.read();
    this.store({ ...state, takes: { ...state.takes, [part]: this.getRetryCount(part) + 1 } });
  }

  resetRetryCounts() {
    this.store({ ...this.stored.read(), takes: {} });
  }

  /** When the storage is full, the oldest steps make room for the draft. */
  store(state) {
    let past = state.past;
    this.stored.write(state);
    while (!this.stored.isAvailable && past.length > 0) {
      past = past.slice(Math.ceil(past.length / 2));
      this.stored.write({ ...state, past });
    }
    if (!this.stored.isAvailable) this.stored.write(state); // Nothing fits, so memory may as well hold every step.
  }
}
