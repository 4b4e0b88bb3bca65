// Keeps the page up to date. The hub has escaped all that it sends.
(() => {
  const SECONDS_BETWEEN_UPDATES = 5;
  const page = document.getElementById("va-guard");
  const localTime = new Intl.DateTimeFormat(undefined, {
    month: "short", day: "numeric", hour: "numeric", minute: "2-digit",
  });
  const lastSent = new Map();

  function showLocalTimes(part) {
    for (const time of part.querySelectorAll("time")) {
      time.textContent = localTime.format(new Date(time.dateTime));
    }
  }

  function replace(part, successor) {
    const selection = getSelection();
    const isBeingCopied = !selection.isCollapsed && part.contains(selection.anchorNode);
    if (isBeingCopied || lastSent.get(part.id) === successor.innerHTML) return;
    lastSent.set(part.id, successor.innerHTML);
    const open = new Set([...part.querySelectorAll("details[open]")].map((d) => d.dataset.key));
    const focused = document.activeElement.closest("details")?.dataset.key;
    showLocalTimes(successor);
    part.replaceWith(successor);
    for (const details of successor.querySelectorAll("details")) {
      details.open = open.has(details.dataset.key);
      if (details.dataset.key === focused) details.firstElementChild.focus({ preventScroll: true });
    }
  }

  async function update() {
    const url = new URL(location);
    url.searchParams.set("refresh", "1");
    const response = await fetch(url, { redirect: "error", signal: AbortSignal.timeout(20000) });
    if (!response.ok) throw new Error(response.statusText);
    const sent = new DOMParser().parseFromString(await response.text(), "text/html");
    const parts = [...page.querySelectorAll("[data-live]")];
    // The hub has restarted, with the guard turned on or off.
    if (parts.length !== sent.querySelectorAll("[data-live]").length) return location.reload();
    for (const part of parts) replace(part, sent.getElementById(part.id));
  }

  async function keepUpdating() {
    if (!document.hidden) {
      const stale = document.getElementById("va-guard-stale");
      stale.hidden = await update().then(() => true, () => false);
    }
    setTimeout(keepUpdating, 1000 * SECONDS_BETWEEN_UPDATES);
  }

  page.addEventListener("click", async ({ target }) => {
    if (!target.matches(".va-guard-copy")) return;
    const text = target.previousElementSibling;
    try {
      await navigator.clipboard.writeText(text.textContent);
      target.textContent = "Copied";
    } catch {
      // A browser gives no clipboard to a page without HTTPS.
      getSelection().selectAllChildren(text);
      target.textContent = "Selected: press Ctrl+C";
    }
  });

  for (const part of page.querySelectorAll("[data-live]")) lastSent.set(part.id, part.innerHTML);
  showLocalTimes(page);
  setTimeout(keepUpdating, 1000 * SECONDS_BETWEEN_UPDATES);
})();
