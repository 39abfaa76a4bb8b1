// Times taken inside the page, so that Playwright's own delays are no part of them.

export const number = (value) => Math.round(value).toLocaleString("en");

export function medianAndWorst(millis) {
  const sorted = millis.toSorted((a, b) => a - b);
  return `${number(sorted[sorted.length >> 1])} ms, ${number(sorted.at(-1))} ms`;
}

/**
 * Milliseconds from the next `event`, which `act` causes, to the end of the frame in which `selector` has a new
 * text that matches `pattern`.
 */
export async function timeToShow(page, { event, selector, pattern }, act) {
  const pending = await page.evaluateHandle(
    ([event, selector, pattern]) => {
      const texts = () => [...document.querySelectorAll(selector)].map((it) => it.textContent);
      const before = texts();
      const isShown = () => texts().some((text) => !before.includes(text) && pattern.test(text));
      let started;
      addEventListener(event, ({ timeStamp }) => (started = timeStamp), { once: true, capture: true });
      const took = new Promise((resolve, reject) => {
        setTimeout(() => reject(new Error(`${pattern} was not shown`)), 120_000);
        new MutationObserver((_, observer) => {
          if (!isShown()) return;
          observer.disconnect();
          requestAnimationFrame(() => setTimeout(() => resolve(performance.now() - started)));
        }).observe(document.body, { childList: true, subtree: true });
      });
      return { took };
    },
    [event, selector, pattern],
  );
  await act();
  return pending.evaluate(({ took }) => took);
}
