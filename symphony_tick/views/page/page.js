// Keeps the page fresh by fetching it again. The server does all the drawing.
"use strict";

const EVERY_MS = 2000;

// Changes only what differs, so that focus, scrolling and selected text stay as they are.
function patch(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (!shown.cloneNode(false).isEqualNode(fresh.cloneNode(false))) return shown.replaceWith(fresh);
  const [before, after] = [[...shown.childNodes], [...fresh.childNodes]];
  after.forEach((node, index) => (before[index] ? patch(before[index], node) : shown.append(node)));
  before.slice(after.length).forEach((node) => node.remove());
}

async function update() {
  let failed = false;
  try {
    const reply = await fetch(location.pathname, { signal: AbortSignal.timeout(30000) });
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    patch(document.querySelector("main"), page.querySelector("main"));
  } catch {
    failed = true;
  }
  document.getElementById("offline").hidden = !failed;
}

async function keepFresh() {
  if (!document.hidden) await update();
  setTimeout(keepFresh, EVERY_MS);
}

document.getElementById("tick").addEventListener("click", async ({ currentTarget: button }) => {
  const label = button.textContent;
  button.disabled = true;
  const reply = await fetch("/api/v1/refresh", { method: "POST" }).catch(() => null);
  button.textContent = reply?.ok ? "Tick started" : "Could not start";
  setTimeout(() => Object.assign(button, { disabled: false, textContent: label }), EVERY_MS);
});

setTimeout(keepFresh, EVERY_MS);
