// Wraps `fetch`, so that the page survives a network outage or a server restart. It works around three faults of
// Gradio's client, none of which has a setting.
//
// 1. When a request fails, Gradio stops all events and reloads the page, which clears every input and result. Here a
//    failed request is retried, and a broken event stream ends its pending events with an ordinary error.
// 2. The server closes the event stream when the session's last event ends. An event that joins while `close_stream` is
//    in transit never receives updates, because the client still considers the stream open. So Gradio gets one stream
//    that never closes, and the server's streams are opened here whenever an event is pending.
// 3. Gradio buffers the messages of an event whose id it does not know yet, and applies them out of order later, so an
//    older result can replace a newer one. So the stream is paused until Gradio knows the id.

const RETRY_DELAY_MS = 1000;
const MAX_BACKOFF_MS = 30_000;
const JOIN_URL = /\/gradio_api\/queue\/join/;
const RUN_URL = /\/gradio_api\/run\//;
const COMPONENT_URL = /\/gradio_api\/component_server/;
const UPLOAD_URL = /\/gradio_api\/upload(\?|$)/;
const EVENT_STREAM_URL = /\/gradio_api\/queue\/data/;
// A reverse proxy returns these while the server is down. A 503 with a JSON body is Gradio's "queue is full".
const GATEWAY_ERROR_STATUSES = [502, 503, 504];
const NO_CONNECTION = "No connection. Trying again; keep this page open.";
const RATE_LIMITED = "The server is getting too many requests. Trying again; keep this page open.";
const CONNECTION_LOST = "The connection was lost, so the work was stopped. Please try again.";
const PAGE_ID = crypto.getRandomValues(new Uint32Array(3)).join("-");

const nativeFetch = window.fetch.bind(window);
/** The requests that await a retry, each with the notice that gives the reason. */
const retryingRequests = new Map();
/** By id, the events that have joined the queue and not completed. */
const pendingEvents = new Map();
/** A promise for each join request whose event is not in `pendingEvents` yet. */
const pendingJoins = new Set();
let onNewEvent = () => {};
/** True from the failure of a stream until the server accepts the next event. */
let hasLostEvents = false;
let lastSequenceNumber = 0;

/** Set the text of the page-wide live region `id`. An empty text hides it. */
function showNotice(id, text) {
  let notice = document.getElementById(id);
  if (!notice) {
    notice = Object.assign(document.createElement("div"), { id, role: "status" });
    document.body?.append(notice);
  }
  if (notice.textContent !== text) notice.textContent = text; // A screen reader would repeat an unchanged text.
}

function showConnectionStatus() {
  showNotice("offline", [...retryingRequests.values()].at(-1) ?? (hasLostEvents ? CONNECTION_LOST : ""));
}

const hasContentType = (response, type) => response.headers.get("content-type")?.includes(type);

function describeStatus(status) {
  if (status === 413) return "That is too large for this server.";
  if (status === 429) return "The server is getting too many requests. Please try again in a moment.";
  return `The server refused the request (status ${status}). Please try again later.`;
}

/** The `notice` and `delay` of a retry, or null if `response` is final. `response` is null after a network error. */
function getRetry(response, attemptCount) {
  if (response?.status === 429) {
    // Exponential backoff, with jitter so that requests are not retried together.
    const backoff = Math.min(RETRY_DELAY_MS * 2 ** attemptCount, MAX_BACKOFF_MS) * (0.5 + Math.random());
    return { notice: RATE_LIMITED, delay: Math.max(backoff, 1000 * response.headers.get("retry-after") || 0) };
  }
  const isDown = !response || (GATEWAY_ERROR_STATUSES.includes(response.status) && !hasContentType(response, "json"));
  return isDown ? { notice: NO_CONNECTION, delay: RETRY_DELAY_MS } : null;
}

async function fetchWithRetry(request) {
  for (let attemptCount = 0; ; attemptCount++) {
    const response = await nativeFetch(request.clone()).catch(() => null);
    const retry = getRetry(response, attemptCount);
    if (request.signal.aborted || !retry) {
      if (retryingRequests.delete(request)) showConnectionStatus();
      request.signal.throwIfAborted();
      return response;
    }
    retryingRequests.set(request, retry.notice);
    showConnectionStatus();
    await new Promise((resolve) => setTimeout(resolve, retry.delay));
  }
}

/** Add the page id and a sequence number to `options`. bnf/ui/cancellation.py reads both headers. */
function addPageHeaders(options, sequenceNumber = ++lastSequenceNumber) {
  const headers = new Headers(options?.headers);
  headers.set("X-BNF-Page", PAGE_ID);
  headers.set("X-BNF-Request", sequenceNumber);
  return { ...options, headers };
}

function post(path, body, sequenceNumber) {
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  return fetchWithRetry(new Request(window.gradio_config.root + path, addPageHeaders(options, sequenceNumber)));
}

async function fetchEvent(resource, options) {
  const response = await fetchWithRetry(new Request(resource, addPageHeaders(options)));
  // Gradio parses every response as JSON, and would show the parser's error for a proxy's error page.
  if (response.ok || hasContentType(response, "json")) return response;
  return Response.json({ error: describeStatus(response.status) }, { status: 500 });
}

async function joinQueue(resource, options) {
  const { promise, resolve } = Promise.withResolvers();
  pendingJoins.add(promise);
  const { fn_index: fnIndex, session_hash: sessionHash } = JSON.parse(options.body);
  const pendingResponse = fetchEvent(resource, options);
  const sequenceNumber = lastSequenceNumber;
  let reply;
  try {
    const response = await pendingResponse;
    reply = await response.json();
    // With the body already parsed, Gradio registers the event in microtasks, which run before the timer below.
    return Object.assign(response, { json: async () => reply });
  } finally {
    setTimeout(() => {
      if (reply?.event_id) addEvent({ id: reply.event_id, fnIndex, sessionHash, sequenceNumber });
      pendingJoins.delete(promise);
      resolve();
    });
  }
}

function addEvent(event) {
  pendingEvents.set(event.id, event);
  onNewEvent();
  hasLostEvents = false;
  showConnectionStatus();
}

/** Returns undefined for an event that has already ended, or whose id never reached the page. */
async function waitForEvent(eventId) {
  while (!pendingEvents.has(eventId) && pendingJoins.size > 0) await Promise.race(pendingJoins);
  return pendingEvents.get(eventId);
}

/** Gradio shows the body of a rejected upload, so a proxy's HTML error page is replaced by a sentence. */
async function fetchUpload(resource, options) {
  const response = await nativeFetch(resource, options);
  if (response.ok || !hasContentType(response, "html")) return response;
  return new Response(describeStatus(response.status), { status: response.status });
}

/** Yield the server-sent events of `response`, until it ends or fails. */
async function* parseMessages(response) {
  let buffer = "";
  try {
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
      const lines = (buffer + chunk.value).split("\n\n");
      buffer = lines.pop();
      for (const line of lines) yield JSON.parse(line.slice("data:".length));
    }
  } catch {
    // The connection failed. The caller detects this by the missing `close_stream` message.
  }
}

/** Return a copy of `value` with one of Gradio's diffs applied. */
function applyDiff(value, [action, path, operand]) {
  if (path.length === 0) return action === "append" ? value + operand : operand;
  const [key, ...subpath] = path;
  const copy = Array.isArray(value) ? [...value] : { ...value };
  const changesKeys = subpath.length === 0 && (action === "add" || action === "delete");
  if (!changesKeys) copy[key] = applyDiff(value[key], [action, subpath, operand]);
  else if (Array.isArray(copy)) copy.splice(key, ...(action === "add" ? [0, operand] : [1]));
  else if (action === "add") copy[key] = operand;
  else delete copy[key];
  return copy;
}

/**
 * After the first, an event's updates are diffs. Gradio applies them in place, which corrupts an update that it has not
 * rendered yet when two arrive together. So each diff is converted to a replacement of the whole value.
 */
function resolveDiffs(event, message) {
  const { data } = message.output;
  const previous = event.outputs;
  event.outputs = previous ? data.map((diffs, index) => diffs.reduce(applyDiff, previous[index])) : data;
  if (!previous) return message;
  return { ...message, output: { ...message.output, data: event.outputs.map((value) => [["replace", [], value]]) } };
}

/** A message that ends an event with an error, for which Gradio shows no toast. */
function createFailure(event, error) {
  return { msg: "process_completed", success: false, event_id: event.id, output: { error, visible: false } };
}

/** Update `event` from `message`, and return the message to forward to Gradio. */
function trackEvent(event, message) {
  if (message.msg === "estimation") {
    event.rank = message.rank;
    event.queuedAt ??= performance.now();
  }
  if (message.msg === "process_starts") event.hasStarted = true;
  if (message.msg === "process_generating") return resolveDiffs(event, message);
  if (message.msg !== "process_completed") return message;
  pendingEvents.delete(event.id);
  // Gradio's `/cancel` reports success without any outputs.
  return message.success && !message.output.data ? createFailure(event, "Cancelled.") : message;
}

/** Yield the messages of one server stream. If it fails, every pending event ends with an error. */
async function* readStream(request) {
  let isClosed = false;
  for await (const message of parseMessages(await fetchWithRetry(request))) {
    if (message.msg === "close_stream") isClosed = true;
    // A restarted server does not know the session. Gradio would respond to that error by reloading the page.
    else if (message.msg === "unexpected_error") continue;
    else if (!message.event_id) yield message;
    else {
      const event = await waitForEvent(message.event_id);
      if (event) yield trackEvent(event, message);
    }
  }
  if (isClosed) return;
  const lostEvents = [...pendingEvents.values()];
  pendingEvents.clear();
  hasLostEvents ||= lostEvents.length > 0;
  showConnectionStatus();
  for (const event of lostEvents) yield createFailure(event, CONNECTION_LOST);
}

async function* readAllStreams(request) {
  while (!request.signal.aborted) {
    if (pendingEvents.size) yield* readStream(request);
    else await new Promise((resolve) => (onNewEvent = resolve));
  }
}

async function fetchEventStream(request) {
  const messages = readAllStreams(request);
  const body = new ReadableStream({
    async pull(controller) {
      const { value, done } = await messages.next();
      if (done) controller.close();
      else controller.enqueue(`data: ${JSON.stringify(value)}\n\n`);
    },
  });
  return new Response(body.pipeThrough(new TextEncoderStream()));
}

window.bnfConnection = { pendingEvents, post, showNotice, getSequenceNumber: () => lastSequenceNumber };

window.fetch = (resource, options) => {
  const url = String(resource.url ?? resource);
  if (EVENT_STREAM_URL.test(url)) return fetchEventStream(new Request(resource, options));
  if (JOIN_URL.test(url)) return joinQueue(resource, options);
  if (RUN_URL.test(url)) return fetchEvent(resource, options);
  if (UPLOAD_URL.test(url)) return fetchUpload(resource, options);
  // A component's own script, such as the co-writer's, handles failures itself.
  return nativeFetch(resource, COMPONENT_URL.test(url) ? addPageHeaders(options) : options);
};
