// The participant stored in this browser, one at a time. bnf/study/flow/arrival.py decides who that is.
// Gradio calls this function on page load, and sends its result, a `BrowserState`, to the server.
() => {
  const PARTICIPANT_KEY = "bnfParticipant";
  /** The latest `_ClientState` of page.py. */
  let state = null;

  /** If storage is blocked, the page still works, and a reload asks for the resume code. */
  function tryStorage(action) {
    try {
      return action();
    } catch {
      return null;
    }
  }

  const loadParticipant = () => JSON.parse(localStorage.getItem(PARTICIPANT_KEY));

  /** Remove the localStorage keys that start with `prefix`, except those that start with `keptPrefix`. */
  function removeKeys(prefix, keptPrefix) {
    for (const key of Object.keys(localStorage)) {
      if (key.startsWith(prefix) && !key.startsWith(keptPrefix)) localStorage.removeItem(key);
    }
  }

  /** Store the current participant, and remove every other participant's drafts and answers. */
  function storeParticipant() {
    localStorage.setItem(PARTICIPANT_KEY, JSON.stringify({ secret: state.secret, owner: state.owner }));
    removeKeys("study/", state.storage_prefix);
  }

  /** Once another tab has stored a different participant, this tab must stop showing the previous one. */
  function reloadIfReplaced() {
    const stored = tryStorage(loadParticipant);
    if (!stored || !state || stored.secret === state.secret) return;
    document.body.style.visibility = "hidden";
    location.reload();
  }

  function getNavigationType() {
    const { type } = performance.getEntriesByType("navigation")[0] ?? {};
    if (type === "navigate") return "link";
    const wasShownInTab = tryStorage(() => sessionStorage.getItem(PARTICIPANT_KEY) === loadParticipant().secret);
    return type === "reload" && wasShownInTab ? "reload" : "other";
  }

  window.bnfStudy = {
    /** Called with the `_ClientState` of each server response. */
    update(newState) {
      const previousKey = state?.storage_key;
      state = newState;
      tryStorage(() => {
        sessionStorage.setItem(PARTICIPANT_KEY, state.storage_key ? state.secret : "");
        if (state.takes_over || (state.has_consented && !loadParticipant())) storeParticipant();
        // The server already has the drafts and answers of all other stages.
        if (state.storage_key) removeKeys(state.storage_prefix, `${state.storage_key}/`);
      });
      if (state.must_reload) location.reload();
      if (state.storage_key === previousKey) return;
      // The second call is for a page in an iframe, whose own window does not scroll.
      window.scrollTo(0, 0);
      document.getElementById("study-heading")?.scrollIntoView({ block: "nearest" });
    },
    /** Called before consent is sent, so that a lost response cannot leave a record whose secret is not stored. */
    takeOver: () => tryStorage(storeParticipant),
    /** Return the answers inside `container` as a JSON object, keyed by input name. */
    serializeAnswers(container) {
      const inputs = [...container.querySelectorAll("input:checked, textarea")];
      return JSON.stringify(Object.fromEntries(inputs.map((input) => [input.name, input.value])));
    },
  };
  window.addEventListener("storage", ({ key }) => key === PARTICIPANT_KEY && reloadIfReplaced());
  window.addEventListener("pageshow", ({ persisted }) => persisted && reloadIfReplaced());

  const stored = tryStorage(loadParticipant);
  return JSON.stringify({ query: location.search, stored, navigation_type: getNavigationType() });
}
