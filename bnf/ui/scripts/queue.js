// Shows the page's position in Gradio's queue, and cancels superseded events that the server cannot cancel by itself.
//
// A handler cancels its view's earlier requests when it starts (bnf/ui/cancellation.py). While it is still queued, an
// earlier request would keep its slot or its position, so this script cancels it.

const POLL_INTERVAL_MS = 250;
/** Every event is queued briefly. A shorter wait than this is not shown. */
const NOTICE_DELAY_MS = 1000;

const { pendingEvents, getSequenceNumber, post, showNotice } = window.bnfConnection;
/** By view id, the sequence number up to which its requests are superseded. */
const supersededThrough = new Map();

const isQueuedFor = (event, duration) => !event.hasStarted && performance.now() - event.queuedAt >= duration;
const cancelRequests = (viewId) => post(`/cancel-requests/${viewId}`, {}, supersededThrough.get(viewId));

/** The `elem_id` of the event's first output. */
function getViewId(event) {
  const { dependencies, components } = window.gradio_config;
  const [outputId] = dependencies.find(({ id }) => id === event.fnIndex).outputs;
  return components.find(({ id }) => id === outputId)?.props.elem_id;
}

async function cancelEvent(event) {
  event.isCancelled = true;
  await cancelRequests(getViewId(event));
  // With the real `fn_index`, Gradio would also cancel the later event if that has just started.
  const body = { event_id: event.id, session_hash: event.sessionHash, fn_index: -1 };
  if (!event.hasStarted) await post("/gradio_api/cancel", body);
}

function cancelSupersededEvents(events) {
  const blockedViewIds = events.filter((event) => isQueuedFor(event, POLL_INTERVAL_MS)).map(getViewId);
  for (const event of events) {
    const viewId = getViewId(event);
    if (blockedViewIds.includes(viewId) && event.sequenceNumber <= supersededThrough.get(viewId)) cancelEvent(event);
  }
}

function showPosition(events) {
  const ranks = events.filter((event) => isQueuedFor(event, NOTICE_DELAY_MS)).map((event) => event.rank);
  const position = Math.min(...ranks) + 1;
  const text = `Other visitors came first. You are ${position === 1 ? "next" : `number ${position}`} in the queue.`;
  showNotice("queue-position", ranks.length ? text : "");
}

setInterval(() => {
  const getActiveEvents = () => [...pendingEvents.values()].filter((event) => !event.isCancelled);
  cancelSupersededEvents(getActiveEvents());
  showPosition(getActiveEvents());
}, POLL_INTERVAL_MS);

window.bnfQueue = {
  /** Mark the requests sent so far for a view as superseded. Call this just before the next one is sent. */
  supersede(viewId) {
    supersededThrough.set(viewId, getSequenceNumber());
  },

  /** Cancel all requests sent so far for a view. */
  cancel(viewId) {
    this.supersede(viewId);
    cancelRequests(viewId);
  },
};
