// Reads and updates the results that the server renders. See also bnf/viz/macros.html and bnf/ui/views.py.

/** By view id, the number of its pending events. */
const eventCounts = new Map();

const parseHtml = (html) => Object.assign(document.createElement("template"), { innerHTML: html ?? "" });
/** The server's time at which it sent the result or error in `root`, or NaN. */
const readSentAt = (root) => Number(root.querySelector("[data-sent-at]")?.dataset.sentAt);

function updateEventCount(viewId, change) {
  const eventCount = (eventCounts.get(viewId) ?? 0) + change;
  eventCounts.set(viewId, eventCount);
  document.getElementById(viewId)?.setAttribute("aria-busy", eventCount > 0);
  return eventCount;
}

/** Hide the result sent at `sentAt` and its view's other outputs, until another arrives or a button is pressed. */
function collapseResult(view, sentAt) {
  if (view.querySelector(".outdated")) return;
  const notice = Object.assign(document.createElement("div"), { className: "bnf outdated" });
  notice.innerHTML = `<style>#${view.id} > :not(.outdated), .${view.id}-output { display: none !important; }</style>
    <div class="placeholder"><button type="button" class="choice">Show the previous result</button></div>`;
  notice.querySelector("button").addEventListener("click", () => notice.remove());
  view.append(notice);
  const observer = new MutationObserver(() => {
    if (!(readSentAt(view) <= sentAt)) notice.remove();
    if (!notice.isConnected) observer.disconnect();
  });
  observer.observe(view, { subtree: true, childList: true, attributeFilter: ["data-sent-at"] });
}

window.bnfResults = {
  /** Merge the records in the views with these `ids` into one object. Returns null if there is none. */
  readRecords(ids) {
    const elements = ids.flatMap((id) => [...document.querySelectorAll(`#${id}:not(:has(.outdated)) [data-record]`)]);
    const records = elements.map((element) => JSON.parse(element.dataset.record));
    return records.length ? Object.assign({}, ...records) : null;
  },

  /** Called before an event of the view is sent. */
  beginEvent(viewId, scroll) {
    window.bnfQueue.supersede(viewId);
    updateEventCount(viewId, +1);
    if (scroll) document.getElementById(viewId).scrollIntoView({ block: "start" });
  },

  /** Return the view's update after one of its events has ended. `errors` holds the HTML of its error displays. */
  endEvent(viewId, html, ...errors) {
    const unchanged = { __type__: "update" };
    if (updateEventCount(viewId, -1) > 0) return unchanged;
    const template = parseHtml(html);
    const notes = template.content.querySelectorAll("[data-if-stopped]");
    for (const note of notes) note.replaceWith(note.dataset.ifStopped);
    if (notes.length > 0) return template.innerHTML; // The partial result stays visible.

    const sentAt = readSentAt(template.content);
    const isOlderThanError = errors.some((error) => readSentAt(parseHtml(error).content) > sentAt);
    const hasResult = template.content.querySelector("[data-record]");
    if (hasResult && isOlderThanError) collapseResult(document.getElementById(viewId), sentAt);
    return unchanged;
  },
};
