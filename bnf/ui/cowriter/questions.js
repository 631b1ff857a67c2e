// Questions about flagged words. A `doubt`, as the study log calls it, has `text`, `start`, `end` and `suggestions`.

const { normalizeWord } = window.bnfKeptWords;

class Questions {
  /** `getKeptWords` returns the words that are kept beyond this draft. */
  constructor(sendRequest, getKeptWords) {
    Object.assign(this, { sendRequest, getKeptWords });
    /** The promise of each request's reply, so that no request is sent twice. */
    this.replyCache = new Map();
    /** By field: the text that was last sent for a check, and the doubts with the text that their offsets refer to. */
    this.sent = new Map();
    this.found = new Map();
    /** Accepted suggestions, with their field. Asking about those in turn could cause a cycle. */
    this.accepted = new Set();
  }

  accept(field, fix) {
    this.accepted.add(`${field} ${fix}`);
  }

  fetchFlaggedWords(text) {
    const request = { text, words: this.getKeptWords() };
    const key = JSON.stringify(request);
    if (!this.replyCache.has(key)) {
      const reply = this.sendRequest("check", request);
      reply.catch(() => this.replyCache.delete(key));
      this.replyCache.set(key, reply);
    }
    return this.replyCache.get(key);
  }

  /** Check each passage that holds the person's words, or only the one in `onlyField`. */
  async check(draft, onlyField) {
    const checks = [...getPassages(draft)].map(async ([field, passage]) => {
      if (onlyField && field !== onlyField) return;
      if (!draft.checking || !isTyped(passage)) return;
      this.sent.set(field, passage.text);
      const { doubts } = await this.fetchFlaggedWords(passage.text);
      if (this.sent.get(field) === passage.text) this.found.set(field, { text: passage.text, doubts });
    });
    await Promise.all(checks);
  }

  /** The doubts that await an answer, by field, with offsets into the text as it now stands. */
  getUnanswered(draft) {
    const open = new Map();
    const keptWords = new Set([...draft.kept, ...this.getKeptWords()].map(normalizeWord));
    for (const [field, passage] of getPassages(draft)) {
      const found = this.found.get(field);
      if (!found || !draft.checking) continue;
      const doubts = mapSpans(found.doubts, found.text, passage.text);
      this.found.set(field, { text: passage.text, doubts });

      const typed = findTypedWords(passage);
      const isTypedWord = (doubt) => typed.some((word) => isOverlapping(word, doubt));
      const isKept = (doubt) => keptWords.has(normalizeWord(doubt.text));
      const wasSuggested = (doubt) => this.accepted.has(`${field} ${doubt.text}`);
      const unanswered = doubts.filter((doubt) => isTypedWord(doubt) && !isKept(doubt) && !wasSuggested(doubt));
      if (unanswered.length > 0) open.set(field, unanswered);
    }
    return open;
  }
}
