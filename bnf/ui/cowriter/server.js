// Requests to the server, and the saving of a draft there.

/** A request that has had no answer for this long counts as lost. The first may have to wait for a model to load. */
const TIMEOUT_MS = { save: 15_000, stop: 15_000, check: 180_000, plan: 180_000, sentence: 180_000 };
/** The minimum interval between saves. In between, the browser's storage has it. */
const SAVE_DELAY_MS = 1_500;

class NetworkError extends Error {
  message = "The server cannot be reached. Your words are still here, so try again in a moment.";
}

/** The server rejected the request, for the reason in the message. */
class RequestError extends Error {}

/** Return a function that sends a request. `onClosed` is called if the reply says that the task has ended. */
function connect(server, context, onClosed) {
  return async (name, request) => {
    const timeout = new Promise((resolve) => setTimeout(resolve, TIMEOUT_MS[name]));
    // Gradio answers `undefined` for any request that fails.
    const reply = await Promise.race([server.answer({ name, context, request }), timeout]);
    if (!reply) throw new NetworkError();
    if (reply.closed) onClosed();
    if (reply.error) throw new RequestError(reply.error);
    return reply;
  };
}

/**
 * Sends the draft, and the events that led to it, to a server that keeps them.
 *
 * A save names the version that it builds on. It waits in the outbox, unchanged, until the server has answered, so
 * that the server knows a repeat when only its answer was lost.
 */
class DraftSaver {
  constructor(key, version, history, sendRequest, { onNewer, onStatus }) {
    Object.assign(this, { history, sendRequest, onNewer, onStatus });
    this.stored = new StoredValue(key, { version, saved: history.draft, events: [], outbox: null });
    this.error = null;
    this.timer = null;
    this.sending = Promise.resolve();
    this.closed = false;
  }

  get isSaved() {
    const { saved, events, outbox } = this.stored.read();
    return !outbox && events.length === 0 && areEqual(saved, this.history.draft);
  }

  get status() {
    if (this.error instanceof NetworkError) return "Not saved yet: no connection. Trying again…";
    if (this.error) return `Not saved: ${this.error.message}`;
    return this.isSaved ? "Saved" : "Saving…";
  }

  update(changes) {
    this.stored.write({ ...this.stored.read(), ...changes });
  }

  /** Adopt the server's draft if it is newer, or send ours if the server has lost it. */
  open(version, draft) {
    const known = this.stored.read();
    if (known.version !== version || !areEqual(known.saved, draft)) this.update({ saved: null });
    this.save();
  }

  queueEvent(name, details = {}) {
    this.update({ events: [...this.stored.read().events, { name, details }] });
  }

  scheduleSave() {
    this.timer ??= setTimeout(() => this.save(), SAVE_DELAY_MS);
  }

  /** One save at a time. The promise resolves when this one has been attempted. */
  save() {
    clearTimeout(this.timer);
    this.timer = null;
    this.sending = this.sending.then(() => this.send());
    return this.sending;
  }

  /** Make at least one request, even if the draft seems saved, because another device may have saved a newer one. */
  async synchronize() {
    this.update({ saved: null });
    do {
      await this.save();
    } while (!this.closed && !this.isSaved && !this.error);
  }

  async send() {
    if (this.closed || this.isSaved) return;
    const state = this.stored.read();
    const outbox = state.outbox ?? { base: state.version, draft: this.history.draft, events: state.events };
    if (!state.outbox) this.update({ outbox, events: [] });

    const reply = await this.sendRequest("save", outbox).catch((error) => error);
    if (this.closed) return;
    this.error = reply instanceof Error ? reply : null;
    const settledElsewhere = !areEqual(this.stored.read().outbox, outbox);
    if (!settledElsewhere && !(reply instanceof NetworkError)) this.settle(outbox, reply);
    if (!this.isSaved && !(reply instanceof RequestError)) this.scheduleSave();
    this.onStatus();
  }

  settle(outbox, reply) {
    if (reply instanceof RequestError) {
      // The next change is tried afresh, with these events.
      this.update({ outbox: null, events: [...outbox.events, ...this.stored.read().events] });
      return;
    }
    this.update({ outbox: null, version: reply.version, saved: reply.newer ?? outbox.draft });
    if (reply.newer) this.onNewer(reply.newer);
  }
}
