// Stores the ticket of an unfinished search in sessionStorage, so that the visitor can resume it after a reload.
// Gradio runs this with `element` and `watch` of the search's view.

const TICKET_KEY = "bnf-search-ticket-1";

function setTicket(ticket) {
  window.bnfSearchTicket = ticket;
  element.closest("#audit-result").toggleAttribute("data-resumable", ticket !== "");
  try {
    sessionStorage.setItem(TICKET_KEY, ticket);
  } catch {
    // Storage can be disabled. The ticket then lasts as long as the page.
  }
}

function readStoredTicket() {
  try {
    return sessionStorage.getItem(TICKET_KEY) ?? "";
  } catch {
    return "";
  }
}

function syncTicketWithView() {
  const { unfinished, finished } = element.querySelector("[data-unfinished], [data-finished]")?.dataset ?? {};
  if (unfinished) setTicket(unfinished);
  else if (finished === window.bnfSearchTicket) setTicket("");
}

setTicket(readStoredTicket());
watch("value", syncTicketWithView);
