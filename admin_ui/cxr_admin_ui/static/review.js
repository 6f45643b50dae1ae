// Marking findings by keyboard, and keeping what a reviewer has typed until it is saved.
"use strict";

const DOUBLE_PRESS_MILLISECONDS = 350;
const review = document.querySelector("form.review");
if (review) {
  markByKeyboard();
  keepTheDraft();
  saveOnlyOnce();
}

/** A digit steps through a finding's marks, starting with the opposite of the result. */
function markByKeyboard() {
  document.addEventListener("keydown", (event) => {
    const row = all("[data-mark-key]").find((each) => each.dataset.markKey === event.key);
    if (!row || !isShortcut(event) || event.repeat) return;
    const [opposite, same] = "flagged" in row.dataset ? ["absent", "present"] : ["present", "absent"];
    const order = ["none", opposite, "uncertain", same];
    const marks = review.elements[row.querySelector("input").name];
    marks.value = order[(order.indexOf(marks.value) + 1) % order.length];
    row.scrollIntoView({ block: "nearest" });
  });
}

function keepTheDraft() {
  const [comment, key] = [review.elements.comment, `draft ${review.dataset.draft}`];
  const draft = sessionStorage.getItem(key) ?? "";
  if (all("[data-comment]").some((saved) => saved.textContent === draft.trim())) {
    sessionStorage.removeItem(key);
  } else comment.value = draft;
  comment.addEventListener("input", () => sessionStorage.setItem(key, comment.value));
}

/** The second half of a double press must label neither this case again, nor the next unseen. */
function saveOnlyOnce() {
  let sent = false;
  review.addEventListener("submit", (event) => {
    if (sent) return event.preventDefault();
    sent = true;
    sessionStorage.reviewedAt = Date.now();
  });
  const elapsed = Date.now() - (sessionStorage.reviewedAt ?? 0);
  if (elapsed < 0 || elapsed >= DOUBLE_PRESS_MILLISECONDS) return;
  const disable = (disabled) => all("button", review).forEach((each) => (each.disabled = disabled));
  disable(true);
  setTimeout(disable, DOUBLE_PRESS_MILLISECONDS - elapsed, false);
}
