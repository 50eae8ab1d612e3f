// Keeps the page current, and adds keyboard navigation, search as you type and the theme button.
// The server renders every page in full, so each can be read without this script.

const REFRESH_INTERVAL_MS = 1500;
const FETCH_TIMEOUT_MS = 10_000;
// Replacing the content clears the selection. While text is selected, updates are put off for at most this long.
const MAX_SELECTION_DELAY_MS = 8000;

const root = document.documentElement;
root.dataset.theme = localStorage.getItem("theme") ?? "";

let shownHtml = "";
let lastUpToDateAt = Date.now();
let latestRequestId = 0;

/**
 * Returns the focusable elements in a container whose href, or lack of one, is the same as the given element's.
 * @param {Element} container
 * @param {Element | null} element
 * @returns {HTMLElement[]}
 */
function elementsWithSameHref(container, element) {
  const href = element?.getAttribute("href");
  return [...container.querySelectorAll("a, summary, button")].flatMap((candidate) =>
    candidate instanceof HTMLElement && candidate.getAttribute("href") === href ? [candidate] : [],
  );
}

/**
 * Replaces the page's content with that of a new page. The focus, the scroll positions and the open details are kept.
 * @param {string} html
 * @returns {void}
 */
function replaceContent(html) {
  const oldMain = document.querySelector("main");
  const newMain = new DOMParser().parseFromString(html, "text/html").querySelector("main");
  if (!oldMain || !newMain) return;

  // The focused element is found again by its href, and by its position among the elements that share that href.
  const focused = document.activeElement;
  const focusedIndex = focused instanceof HTMLElement ? elementsWithSameHref(oldMain, focused).indexOf(focused) : -1;
  const scrollOffsets = [...oldMain.querySelectorAll(".scroll")].map((box) => box.scrollLeft);
  for (const { id } of oldMain.querySelectorAll("details[open]")) {
    newMain.querySelector(`#${id}`)?.setAttribute("open", "");
  }

  oldMain.replaceWith(newMain);
  for (const [index, box] of newMain.querySelectorAll(".scroll").entries()) {
    box.scrollLeft = scrollOffsets[index] ?? 0;
  }
  elementsWithSameHref(newMain, focused)[focusedIndex]?.focus({ preventScroll: true });
}

/**
 * Fetches the page again and shows what has changed. If that fails, it shows the warning that the server has stopped.
 * @returns {Promise<void>}
 */
async function refresh() {
  // A snapshot is fetched from a cluster, and only when the viewer asks.
  if (document.querySelector("[data-snapshot]")) return;
  const requestId = ++latestRequestId;
  const html = await fetch(location.href, { signal: AbortSignal.timeout(FETCH_TIMEOUT_MS) })
    .then((response) => response.text())
    .catch(() => null);
  // Typing a search starts further requests, and only the latest may be shown.
  if (requestId !== latestRequestId) return;

  document.getElementById("stopped")?.toggleAttribute("hidden", html !== null);
  if (html === null) return;

  if (html !== shownHtml) {
    const hasSelection = getSelection()?.type === "Range" && document.activeElement?.id !== "search";
    if (hasSelection && Date.now() < lastUpToDateAt + MAX_SELECTION_DELAY_MS) return;
    replaceContent(html);
    shownHtml = html;
  }
  lastUpToDateAt = Date.now();
}

/** @returns {Promise<void>} */
async function refreshPeriodically() {
  if (!document.hidden) await refresh();
  setTimeout(refreshPeriodically, REFRESH_INTERVAL_MS);
}

/** @returns {HTMLInputElement | null} */
function searchBox() {
  return document.querySelector("input#search");
}

/** @typedef {{rows: number, columns: number}} Direction */

/** @type {Record<string, Direction | undefined>} */
const DIRECTION_BY_KEY = {
  ArrowUp: { rows: -1, columns: 0 },
  ArrowDown: { rows: 1, columns: 0 },
  ArrowLeft: { rows: 0, columns: -1 },
  ArrowRight: { rows: 0, columns: 1 },
};

/**
 * Returns the nearest link in one direction from a cell of the map, skipping the cells that have none.
 * @param {HTMLTableCellElement} cell
 * @param {Direction} direction
 * @returns {HTMLAnchorElement | undefined}
 */
function nearestLink(cell, direction) {
  const rowIndex = (cell.closest("tr")?.rowIndex ?? 0) + direction.rows;
  const nextCell = cell.closest("table")?.rows[rowIndex]?.cells[cell.cellIndex + direction.columns];
  return nextCell && (nextCell.querySelector("a") ?? nearestLink(nextCell, direction));
}

// The arrow keys move within the map, and "/" goes to the search box.
document.addEventListener("keydown", (event) => {
  if (event.altKey || event.ctrlKey || event.metaKey || !(event.target instanceof HTMLElement)) return;
  const cell = event.target.closest(".map td, .map th");
  const direction = DIRECTION_BY_KEY[event.key];
  if (direction && cell instanceof HTMLTableCellElement) {
    nearestLink(cell, direction)?.focus();
    event.preventDefault();
  } else if (event.key === "/" && event.target.id !== "search") {
    searchBox()?.focus();
    searchBox()?.select();
    event.preventDefault();
  }
});

// The search is kept in the URL, so that the server applies it and a link to the page includes it.
document.addEventListener("input", ({ target }) => {
  if (!(target instanceof HTMLInputElement)) return;
  history.replaceState(null, "", target.value ? `?${new URLSearchParams({ q: target.value })}` : location.pathname);
  refresh();
});

// Back and Forward change the URL and may keep the page, so the box and the content are made to follow the URL.
for (const type of ["popstate", "pageshow"]) {
  addEventListener(type, () => {
    const box = searchBox();
    const text = new URLSearchParams(location.search).get("q") ?? "";
    if (!box || box.value === text) return;
    box.value = text;
    refresh();
  });
}

// The theme follows the system's setting until its button is pressed.
document.addEventListener("click", ({ target }) => {
  if (target !== document.getElementById("theme")) return;
  const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = isDark ? "light" : "dark";
  localStorage.setItem("theme", root.dataset.theme);
});

setTimeout(refreshPeriodically, REFRESH_INTERVAL_MS);
