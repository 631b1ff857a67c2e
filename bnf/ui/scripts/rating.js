// The stars, the comment and the link under a result.
// Gradio runs this with `element`, `props` and `server` of `add_rating`, which also defines `readRecord`.

const STATUS_MESSAGES = {
  sending: "Saving…",
  saved: "Thank you. Your feedback is saved.",
  waiting: "Thank you. Your feedback was received, and goes to lasting storage with the next upload.",
};

const pageId = crypto.getRandomValues(new Uint32Array(4)).join("-");
/** The container of the rated result. */
const section = element.closest('.gr-accordion, [role="tabpanel"]');
const findElement = (selector) => element.querySelector(selector);
const commentField = findElement("textarea");
const linkField = findElement(".link-form input");

/** The displayed result, as JSON. */
let shown = "null";
/** The latest rating: its `stars` and `comment`, the result that was `shown`, its `stream_id`, and its `state`. */
let latest = null;
let sendQueue = Promise.resolve();

function buildLink() {
  const fields = section.querySelector("[data-link]")?.dataset.link;
  if (!fields) return null;
  return `${location.origin}${location.pathname}?${new URLSearchParams({ tab: props.tab, ...JSON.parse(fields) })}`;
}

const getStreamId = () => section.querySelector("[data-stream-id]")?.dataset.streamId;

/** Whether the latest rating is of the result on the screen, or of an earlier state of the same stream. */
function isShownResultRated() {
  if (latest === null || shown === "null") return false;
  return latest.shown === shown || (latest.stream_id !== null && latest.stream_id === getStreamId());
}

/** Whether the stars and the comment belong to the latest rating. An unsent comment keeps its original result. */
function isEditingLatest() {
  return isShownResultRated() || (latest !== null && commentField.value !== "");
}

function render() {
  const isEditing = isEditingLatest();
  findElement(".rating").hidden = shown === "null" && !isEditing;
  for (const star of element.querySelectorAll("[data-stars]")) {
    const isSelected = isEditing && !latest.error && Number(star.dataset.stars) === latest.stars;
    star.setAttribute("aria-pressed", isSelected);
  }
  // A rating that is not stored yet, or was refused, is reported even when its result has gone.
  const hasStatus = isEditing || latest?.state === "sending";
  findElement(".rating-note").textContent = hasStatus ? (latest.error ?? STATUS_MESSAGES[latest.state]) : "";
  findElement(".comment-form").hidden = !isEditing;
  findElement(".about-earlier").hidden = !isEditing || isShownResultRated();
  findElement(".copy-link").hidden = buildLink() === null;
}

function refreshRecord() {
  const record = JSON.stringify(readRecord() ?? null);
  if (record === shown) return;
  shown = record;
  findElement(".link-form").hidden = true;
  render();
}

/** Requests are serialized, so that ratings are stored in the order in which they were made. */
function sendRating(stars, comment, result, streamId) {
  const message = { stars, comment, shown: result, stream_id: streamId, page: pageId };
  const rating = { ...message, state: "sending" };
  latest = rating;
  render();
  sendQueue = sendQueue.then(async () => {
    Object.assign(rating, await window.bnfCommon.retryUntilAnswered(() => server.store_rating(message)));
    // Text that was typed during the request stays in the field.
    if (!rating.error && commentField.value === comment) commentField.value = "";
    if (rating.error) rating.comment = "";
    render();
  });
}

function updateLatest(stars, comment) {
  sendRating(stars, comment, isShownResultRated() ? shown : latest.shown, latest.stream_id);
}

function selectStars(stars) {
  refreshRecord();
  if (isEditingLatest()) updateLatest(stars, latest.comment);
  else sendRating(stars, "", shown, JSON.parse(shown)?.finished === false ? getStreamId() : null);
}

async function copyLink() {
  linkField.value = buildLink();
  findElement(".link-form").hidden = false;
  linkField.select();
  try {
    await navigator.clipboard.writeText(linkField.value);
    findElement(".rating-note").textContent = "The link is copied.";
  } catch {
    // The Clipboard API needs a secure context.
    findElement(".rating-note").textContent = "Copy the link below.";
  }
}

element.addEventListener("click", ({ target }) => {
  const star = target.closest("[data-stars]");
  if (star) selectStars(Number(star.dataset.stars));
  if (target.closest(".send-comment") && commentField.value) updateLatest(latest.stars, commentField.value);
  if (target.closest(".copy-link")) copyLink();
});
commentField.addEventListener("change", render);
const observerOptions = { subtree: true, childList: true, characterData: true, attributeFilter: ["data-record"] };
new MutationObserver(refreshRecord).observe(section, observerOptions);
refreshRecord();
