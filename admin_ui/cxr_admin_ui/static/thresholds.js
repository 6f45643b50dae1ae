// Previewing thresholds as they are typed or dragged.
"use strict";

const proposal = document.getElementById("proposal");
let previewTimer;

document.addEventListener("input", ({ target }) => {
  if (target.form !== proposal) return;
  const slider = proposal.querySelector(`[data-sets="${target.name}"]`);
  const twin = slider ?? proposal.elements[target.dataset.sets];
  if (twin) twin.value = target.value;
  const finding = target.closest("tr")?.querySelector("[name=finding]");
  if (finding) finding.checked = true;
  // Until the preview has caught up, its button would save the values from before.
  for (const button of all("[data-preview] [data-opens]")) button.disabled = true;
  clearTimeout(previewTimer);
  previewTimer = isValid() ? setTimeout(showPreview, 120) : null;
});

document.addEventListener("click", ({ target }) => {
  const field = proposal.elements[target.dataset.fills];
  if (!field) return;
  field.value = target.value;
  field.dispatchEvent(new Event("input", { bubbles: true }));
});

function isValid() {
  const wrong = [...proposal.elements].find((each) => !each.validity.valid);
  const notice = document.getElementById("invalid");
  notice.hidden = !wrong;
  if (wrong) {
    notice.textContent = `${wrong.ariaLabel} must be a number from ${wrong.min} to ${wrong.max}, with at most two decimals.`;
  }
  return !wrong;
}

async function showPreview() {
  const [own, url] = [previewTimer, `${proposal.action}?${new URLSearchParams(new FormData(proposal))}`];
  const page = await fetchPage(url);
  if (!page || own !== previewTimer) return;
  replaceParts("[data-preview]", page);
  history.replaceState(null, "", url);
}
