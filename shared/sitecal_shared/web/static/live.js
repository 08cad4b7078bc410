// Keeps each element marked data-live="seconds" up to date, by fetching its page again.
// Nodes are patched in place, so focus, open details, scrolling and typed text survive.
"use strict";

const TIMEOUT_MS = 30000;
const notice = document.getElementById("live-status");
const pause = document.getElementById("live-pause");
const regions = () => [...document.querySelectorAll("[data-live]")];

// A form is known by what it acts on, so a button or a typed answer never passes to another.
function identity(node) {
  const target = node.nodeName === "FORM" ? node.querySelector("[name=_form]")?.value : "";
  return [node.nodeName, node.getAttribute?.("id"), node.getAttribute?.("name"), target].join();
}

function patch(shown, fresh) {
  if (shown.nodeType !== Node.ELEMENT_NODE) {
    if (shown.nodeValue !== fresh.nodeValue) shown.nodeValue = fresh.nodeValue;
    return;
  }
  if (shown.isEqualNode(fresh) || shown.matches("input:not([type=hidden]), textarea, select")) return;
  for (const name of new Set([...shown.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open" || shown.getAttribute(name) === fresh.getAttribute(name)) continue;
    if (fresh.hasAttribute(name)) shown.setAttributeNode(fresh.getAttributeNode(name).cloneNode());
    else shown.removeAttribute(name);
  }

  const spare = new Map();
  for (const child of shown.childNodes) {
    const key = identity(child);
    if (!spare.has(key)) spare.set(key, []);
    spare.get(key).push(child);
  }
  const wanted = [...fresh.childNodes].map((child) => {
    const kept = spare.get(identity(child))?.shift();
    if (kept) patch(kept, child);
    return kept ?? child;
  });
  for (const child of [...spare.values()].flat()) child.remove();
  let next = shown.firstChild;
  for (const child of wanted) {
    if (child === next) next = next.nextSibling;
    else shown.insertBefore(child, next);
  }
}

function tell(text) {
  if (notice.textContent === text) return;
  const line = Object.assign(document.createElement("p"), { className: "message warn" });
  line.textContent = text;
  notice.replaceChildren(...(text ? [line] : []));
}

// Returns whether to go on.
async function refresh() {
  // With this header, the request does not count as activity in the session.
  const response = await fetch(document.body.dataset.page, {
    headers: { "X-Sitecal-Poll": "1" },
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  if (response.status === 401) {
    tell("Your session has ended, so this page is out of date. Reload it to log in.");
    return false;
  }
  if (!response.ok) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const focused = document.activeElement;
  for (const region of regions()) {
    const fresh = page.getElementById(region.id);
    if (fresh) patch(region, fresh);
    else region.remove();
  }
  if (document.activeElement !== focused) focused.focus({ preventScroll: true }); // it moved
  tell("");
  return true;
}

async function keepLive() {
  while (regions().length) {
    pause.hidden = false;
    const seconds = Math.min(...regions().map((region) => Number(region.dataset.live)));
    await new Promise((wake) => setTimeout(wake, 1000 * seconds));
    if (document.hidden) continue;
    if (pause.control.checked) {
      tell("Live updates are paused.");
      continue;
    }
    try {
      if (!(await refresh())) break;
    } catch {
      tell("This page could not be updated, and may be out of date. Trying again.");
    }
  }
  pause.hidden = true;
}

keepLive();
