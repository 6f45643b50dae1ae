// What every page shares: keys, dialogs, and parts that keep themselves up to date.
"use strict";

const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const SESSION_CHECK_SECONDS = 30;

/** Whether a key press is a shortcut, as opposed to typing or a command to the browser. */
function isShortcut(event) {
  const typing = event.target.matches(
    "textarea, select, input:not([type=range], [type=radio], [type=checkbox])",
  );
  const modified = event.ctrlKey || event.metaKey || event.altKey;
  return !typing && !modified && !document.querySelector("dialog[open]");
}

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape" && event.target.matches("textarea, [type=search]")) {
    event.preventDefault(); // The browser would empty a search box.
    event.target.blur();
  }
  if (!isShortcut(event)) return;
  const key = event.key.toLowerCase();
  const control = all("[data-key]").find((each) => each.dataset.key === key);
  const rows = all("a.row");
  if (control) {
    event.preventDefault();
    if (control.matches("textarea, [type=search]")) control.focus();
    // A key that is held down must not label one case after another.
    else if (!event.repeat) control.click();
  } else if (rows.length && (key === "j" || key === "k")) {
    rows[rows.indexOf(document.activeElement) + (key === "j" ? 1 : -1)]?.focus();
  }
});

document.addEventListener("click", ({ target }) => {
  document.getElementById(target.dataset.opens ?? "")?.showModal();
  if ("closes" in target.dataset) target.closest("dialog").close();
  if (!target.closest("a") && !getSelection().toString()) {
    target.closest("tr")?.querySelector("a.row")?.click();
  }
});

// Coming back from a case, go on from its row.
all("a.row").find((row) => `#${row.id}` === location.hash)?.focus();

// A comment that was never saved may name a patient.
document.querySelector("nav form")?.addEventListener("submit", () => sessionStorage.clear());

for (const form of all("[data-submits-on-choice]")) {
  // Not from the keyboard, where each arrow press would leave the page.
  let byPointer = true;
  form.addEventListener("pointerdown", () => (byPointer = true));
  form.addEventListener("keydown", (event) => {
    byPointer = false;
    if (event.key === "Enter" && event.target.matches("select")) form.requestSubmit();
  });
  form.addEventListener("change", ({ target }) => {
    if (byPointer && target.matches("select, [type=checkbox]")) form.requestSubmit();
  });
}

async function fetchPage(url, headers = {}) {
  const response = await fetch(url, { headers }).catch(() => null);
  // Reloading leads to the sign-in page, and so takes patients off an unattended screen.
  if (response?.status === 401 || response?.redirected) location.reload();
  document.getElementById("offline").hidden = Boolean(response?.ok);
  return response?.ok && new DOMParser().parseFromString(await response.text(), "text/html");
}

function replaceParts(selector, page) {
  const focused = document.activeElement.id;
  for (const part of all(selector)) {
    const fresh = page.getElementById(part.id);
    const inUse = part.querySelector("dialog[open]") || part.contains(selectedNode());
    if (fresh && !inUse && !isSame(part, fresh)) part.replaceWith(fresh);
  }
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

const selectedNode = () => (getSelection().isCollapsed ? null : getSelection().anchorNode);

/** But for the CSRF token, which is signed anew every second. */
function isSame(one, other) {
  const text = (part) => part.outerHTML.replace(/name="csrf_token" value="[^"]*"/g, "");
  return text(one) === text(other);
}

async function keepUpToDate() {
  const interval = document.querySelector("[data-live]")?.dataset.live;
  await new Promise((done) => setTimeout(done, 1000 * (interval ?? SESSION_CHECK_SECONDS)));
  const url = interval && !document.hidden ? location.href : "/session";
  const page = await fetchPage(url, { "X-Refresh": "1" });
  if (page && url !== "/session") {
    const state = (root) => root.querySelector("[data-reloads-on]")?.dataset.reloadsOn;
    if (state(page) !== state(document)) location.reload();
    replaceParts("[data-live]", page);
  }
  keepUpToDate();
}

if ("signedIn" in document.body.dataset) keepUpToDate();

// The browser may keep a page whole for its Back button, even after a sign-out.
addEventListener("pageshow", (event) => event.persisted && location.reload());

for (const form of all("[data-verifies]")) {
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const notice = document.getElementById(form.dataset.verifies);
    const body = new FormData(form);
    event.submitter.disabled = true;
    let answer;
    do {
      answer = await fetch(form.action, { method: "POST", body })
        .then((response) => response.json())
        .catch(() => ({ state: "warning", text: "The check was interrupted. Try again." }));
      Object.assign(notice, { hidden: false, className: `notice ${answer.state}` });
      notice.textContent = answer.text;
      body.set("resume", "1");
    } while (answer.state === "checking");
    event.submitter.disabled = false;
  });
}
