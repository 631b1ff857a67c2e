// Opens the page on the tab that its link names, or on the tabs that were selected before a reload.
// The app's `load` event calls `selectInitialTab`, and then `markLoaded`.

const STORAGE_KEY = "bnf-selected-tabs-1";

/** Gradio drops the events of a component until the whole page has loaded. */
const { promise: loaded, resolve: markLoaded } = Promise.withResolvers();

/** The ids of the tabs to select, outermost first. */
function getInitialTabIds() {
  const linkedId = new URLSearchParams(location.search).get("tab");
  if (linkedId && performance.getEntriesByType("navigation")[0]?.type === "navigate") return [linkedId];
  try {
    return JSON.parse(sessionStorage.getItem(STORAGE_KEY)) ?? [linkedId];
  } catch {
    return [linkedId]; // Storage can be disabled.
  }
}

function storeSelectedTabs() {
  const selectedTabs = [...document.querySelectorAll('[role="tab"][aria-selected="true"]')];
  const ids = selectedTabs.filter((tab) => tab.offsetParent !== null).map((tab) => tab.dataset.tabId);
  try {
    sessionStorage.setItem(STORAGE_KEY, JSON.stringify(ids));
  } catch {
    // As in `getInitialTabIds`.
  }
}

/** Gradio adds a tab's content to the page some time after the tab is selected. */
function selectInnerTab(id) {
  const observer = new MutationObserver(select);
  function select() {
    const tab = document.querySelector(`[role="tab"][data-tab-id="${CSS.escape(id)}"]`);
    if (!tab) return;
    observer.disconnect();
    tab.click();
  }
  observer.observe(document.body, { subtree: true, childList: true });
  select();
}

const [outerTabId, ...innerTabIds] = getInitialTabIds();
loaded.then(() => {
  innerTabIds.forEach(selectInnerTab);
  // Only `visibilitychange` fires before a phone discards a page, and only `pagehide` in some browsers on a reload.
  for (const name of ["visibilitychange", "pagehide"]) window.addEventListener(name, storeSelectedTabs);
});

window.bnfStartup = {
  markLoaded,

  /** Return the update for the outer tab bar, whose tabs have these `ids`. */
  selectInitialTab(ids) {
    return ids.includes(outerTabId) ? { __type__: "update", selected: outerTabId } : { __type__: "update" };
  },

  /** Wait until the page has loaded and `element` is on the tab that is shown. */
  async waitUntilVisible(element) {
    await loaded;
    await new Promise((resolve) => {
      const observer = new ResizeObserver(() => {
        if (element.offsetParent === null) return;
        observer.disconnect();
        resolve();
      });
      observer.observe(element);
    });
  },
};
