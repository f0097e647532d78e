/** When the element that has the focus is removed, gives it to the nearest one around that can take it. */
export function keepFocus() {
  let path = [];
  document.addEventListener("focusin", (event) => (path = event.composedPath()));
  new MutationObserver(() => {
    if (document.activeElement !== document.body || path[0]?.isConnected !== false) return;
    const around = path.find((each) => each.isConnected && each.matches?.("[tabindex]"));
    (around ?? document.querySelector("main, input"))?.focus({ preventScroll: true });
  }).observe(document.body, { childList: true, subtree: true });
}
