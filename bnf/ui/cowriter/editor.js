// The editor: turns what the person does, and what the model writes, into changes of the draft.

/** After a pause this long, further typing is a step of its own. */
const TYPING_IDLE_TIMEOUT_MS = 2_000;
/** The study log's name for each kind of field. */
const FIELD_KINDS = { title: "title", item: "storyline", sentence: "sentence" };
const getFieldKind = (field) => FIELD_KINDS[field.split(" ")[0]];

class Editor {
  /** `task` is a `Task` of bnf/ui/cowriter/component.py. */
  constructor(view, task, server, onClosed) {
    this.view = view;
    this.task = task;
    this.sendRequest = connect(server, task.context, onClosed);
    this.history = new DraftHistory(`${task.key}/draft`, task.draft);
    this.questions = new Questions(this.sendRequest, () => (this.saver ? [] : window.bnfKeptWords.listWords()));
    this.loggedQuestions = new Set();
    /** The generation under way, and the one that will start when the questions are answered. */
    this.run = null;
    this.pendingAction = null;
    this.notice = null;
    this.typing = {};
    this.closed = false;
    this.saver = null;
    view.hideSettings(Object.keys(task.fixed));
    if (task.version !== null) {
      const handlers = { onNewer: (draft) => this.adoptNewerDraft(draft), onStatus: () => this.render() };
      this.saver = new DraftSaver(`${task.key}/saves`, task.version, this.history, this.sendRequest, handlers);
      this.saver.open(task.version, task.draft);
    }
    this.render();
  }

  get draft() {
    return this.history.draft;
  }

  /** The draft, or null while there is nothing in it. */
  get draftToRate() {
    return [...getPassages(this.draft).values()].every(isBlank) ? null : this.draft;
  }

  render() {
    if (this.closed) return;
    const { draft, canUndo, canRedo, stored } = this.history;
    const storageStatus = stored.isAvailable
      ? "Kept in this browser only"
      : "This browser cannot keep the draft, so download it";
    const saving = this.saver?.status ?? storageStatus;
    const questions = this.questions.getUnanswered(draft);
    const isInStudy = this.saver !== null;
    this.view.render({ draft, questions, writing: this.run, notice: this.notice, saving, canUndo, canRedo, isInStudy });
  }

  /** Called after everything that alters the draft. `event` names it in a study's log. */
  notifyChange(event, details) {
    if (event) this.saver?.queueEvent(event, details);
    this.saver?.scheduleSave();
    this.render();
  }

  /** A change by the person. */
  edit(change, { step, event, details } = {}) {
    this.notice = null;
    this.history.change(change, step);
    this.notifyChange(event, details);
  }

  close() {
    this.stop();
    this.closed = true;
    if (this.saver) this.saver.closed = true;
  }

  adoptNewerDraft(newer) {
    this.stop();
    this.history.change((draft) => Object.assign(draft, newer));
    this.notice = "The story was changed in another window, and now stands as it does there. Undo brings yours back.";
  }

  /** The draft on the screen and the version that it builds on, once the events before it have been sent. */
  async submit() {
    this.stop();
    this.render();
    const handedIn = { base: this.saver.stored.read().version, draft: this.draft };
    await this.saver.synchronize();
    return handedIn;
  }

  // Typing

  /** Typing is one step until it pauses, moves, replaces a selection, or turns from adding to deleting. */
  trackTypingStep(field, inputType, replacesSelection) {
    const last = this.typing;
    const paused = Date.now() - last.time > TYPING_IDLE_TIMEOUT_MS;
    const isSameStep = field === last.field && inputType === last.inputType && !replacesSelection && !paused;
    this.typing = { field, inputType, time: Date.now(), step: isSameStep ? last.step : createRandomId() };
  }

  type(field, text) {
    this.edit((draft) => setText(draft, field, text), { step: this.typing.step });
    const [, waitingLineId] = this.pendingAction ?? [];
    const isRetypingLine = field === `sentence ${waitingLineId}`;
    if (isRetypingLine || this.questions.getUnanswered(this.draft).size === 0) this.pendingAction = null;
  }

  /** Returns the new line, unless the story is as long as it may be. */
  addLine(afterId, step) {
    if (this.draft.lines.length >= this.view.maxLines) return null;
    const line = createLine();
    this.edit((draft) => insertLine(draft, line, afterId), { step });
    return line;
  }

  /** `direction` is "undo" or "redo". */
  navigateHistory(direction) {
    this.stop();
    if (direction === "undo" ? this.history.canUndo : this.history.canRedo) {
      this.history[direction]();
      this.notifyChange(direction);
    }
    this.render();
  }

  restart() {
    this.stop();
    // If the seed is fixed, the retry counts make the next story different.
    if (!("seed" in this.task.fixed)) this.history.resetRetryCounts();
    const change = (draft) => {
      resetDraft(draft, this.task.title);
      Object.assign(draft, this.task.fixed);
    };
    this.edit(change, { event: "restart" });
    this.notice = "You have started again. Undo brings the story back.";
    this.render();
  }

  // Questions

  /** Check what the person has typed, or one field of it, and show any question. */
  async check(onlyField) {
    await this.questions.check(this.draft, onlyField);
    if (this.closed) return;
    for (const [field, doubts] of this.questions.getUnanswered(this.draft)) {
      const question = JSON.stringify([field, doubts[0].text]);
      if (this.loggedQuestions.has(question)) continue;
      this.loggedQuestions.add(question);
      const { text } = getPassages(this.draft).get(field);
      this.notifyChange("check_shown", { field: getFieldKind(field), text, doubts });
    }
    this.render();
  }

  /** Replace a flagged word by `fix`, or keep it if `fix` is undefined. */
  answer(field, index, fix) {
    const doubt = this.questions.getUnanswered(this.draft).get(field)?.[index];
    if (!doubt) return;
    const { text } = getPassages(this.draft).get(field);
    const details = { field: getFieldKind(field), word: doubt.text, fix: fix ?? "" };
    if (fix !== undefined) {
      const fixed = text.slice(0, doubt.start) + fix + text.slice(doubt.end);
      this.questions.accept(field, fix);
      this.edit((draft) => setText(draft, field, fixed), { event: "suggestion_accepted", details });
    } else if (this.saver) {
      // In a study, a word is kept for one story only, so that one condition cannot affect another.
      this.edit((draft) => draft.kept.push(normalizeWord(doubt.text)), { event: "suggestion_refused", details });
    } else {
      window.bnfKeptWords.addWord(doubt.text);
    }
    // word_choices.js logs this event. A study's page does not load that script.
    const detail = { text, start: doubt.start, end: doubt.end, replacement: fix ?? null };
    this.view.root.dispatchEvent(new CustomEvent("bnf-word-decision", { bubbles: true, detail }));
    if (this.pendingAction && this.questions.getUnanswered(this.draft).size === 0) this.generate(...this.pendingAction);
  }

  // Generation

  /** End the generation on the server too. A reply that is already on its way is dropped. */
  stop() {
    // If this request fails, the server's work ends with its sentence.
    if (this.run) this.sendRequest("stop", {}).catch(() => {});
    this.run = null;
    this.pendingAction = null;
    this.notice = null;
  }

  /** `action` is "plan", "next" or "finish", or else "rewrite" or "continue" with the id of a line. */
  async generate(action, lineId) {
    if (this.run) return;
    this.stop();
    const run = { action, step: createRandomId(), statusText: "Reading what you wrote…", lineId: null };
    this.run = run;
    this.render();
    try {
      await this.check();
      if (this.run !== run) return;
      if (this.questions.getUnanswered(this.draft).size > 0) {
        this.pendingAction = [action, lineId];
        this.view.focusFirstQuestion();
      } else {
        await this.write(run, lineId);
      }
    } catch (error) {
      if (!(error instanceof NetworkError || error instanceof RequestError)) throw error;
      if (this.run === run) this.notice = error.message;
    } finally {
      if (this.run === run) this.run = null;
      this.render();
    }
  }

  async write(run, lineId) {
    if (lineId && findLineIndex(this.draft, lineId) < 0) return; // It was removed while a question was open.
    if (run.action === "rewrite") return this.writeSentence(run, lineId);
    if (run.action === "plan") return this.writeStoryline(run);
    if (run.action === "continue") {
      this.edit((draft) => clearAfter(draft, lineId), { step: run.step });
    } else if (needsStoryline(this.draft)) {
      await this.writeStoryline(run);
    }
    if (this.run !== run) return;
    if (run.action === "finish" && isComplete(this.draft)) {
      throw new RequestError("Every line is written. To go on, add a line or press Next sentence.");
    }
    if (run.action !== "continue" && findEmptyLines(this.draft).length === 0 && !this.addLine(null, run.step)) {
      throw new RequestError(`A story has ${this.view.maxLines} sentences at most.`);
    }
    // The draft is read anew for each sentence, so that each follows from what has been typed meanwhile.
    const tried = new Set();
    while (this.run === run) {
      const start = findLineIndex(this.draft, lineId) + 1;
      const line = this.draft.lines.slice(start).find((line) => isBlank(line.sentence) && !tried.has(line.id));
      if (!line) return;
      tried.add(line.id);
      const written = await this.writeSentence(run, line.id);
      if (written && run.action === "next") return;
    }
  }

  async writeStoryline(run) {
    const snapshot = this.draft;
    Object.assign(run, { statusText: "Planning the storyline…", lineId: null });
    this.render();
    const request = { action: run.action, draft: snapshot, retry_count: this.history.getRetryCount("plan") };
    const { items, notice } = await this.sendRequest("plan", request);
    if (this.run !== run) return;
    this.history.incrementRetryCount("plan");
    if (notice) this.notice = notice;
    this.history.change((draft) => applyStoryline(draft, items, serializePlanInputs(snapshot)), run.step);
    this.notifyChange();
  }

  /** Returns whether the model had a sentence for the line. */
  async writeSentence(run, lineId) {
    const snapshot = this.draft;
    const index = findLineIndex(snapshot, lineId);
    if (index < 0) return false;
    Object.assign(run, { statusText: `Writing sentence ${index + 1}…`, lineId });
    this.render();
    const retryCount = this.history.getRetryCount(index);
    const request = { action: run.action, draft: snapshot, line_index: index, retry_count: retryCount };
    const { sentence, replanned, notice } = await this.sendRequest("sentence", request);
    if (this.run !== run) return false;
    this.history.incrementRetryCount(index);
    if (replanned) this.acceptReplannedItems(run, snapshot, replanned);
    const failureNotice = `The assistant found no sentence for line ${index + 1}. Change its idea, or ask again.`;
    if (sentence) this.history.change((draft) => applySentence(draft, snapshot.lines[index], sentence), run.step);
    else this.notice = notice ?? failureNotice;
    this.notifyChange();
    return Boolean(sentence);
  }

  acceptReplannedItems(run, snapshot, replanned) {
    this.history.change((draft) => applyReplannedItems(draft, snapshot.lines, replanned), run.step);
    const hasNewItems = snapshot.lines.some((line, index) => line.item.text !== replanned.items[index]);
    if (hasNewItems) this.notice = "The later ideas were planned anew to follow your sentence.";
  }
}
