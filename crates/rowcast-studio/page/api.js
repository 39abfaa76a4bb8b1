// Requests to the server. The page's address holds the token, so relative ones carry it.

/** A fault that the server has put into words. */
export class Refusal extends Error {}

/** The server does not answer. */
export class Unreachable extends Error {}

/**
 * @param {string} path
 * @param {RequestInit} request
 * @returns {Promise<any>}
 */
async function send(path, request) {
  const response = await fetch(`api/${path}`, { method: "POST", ...request }).catch(() => null);
  if (!response || response.status === 403) {
    throw new Unreachable("The studio has ended. Start it again, and open the address that it prints.");
  }
  const answer = response.ok ? await response.json() : { error: await response.text() };
  if (answer.error) throw new Refusal(answer.error);
  return answer;
}

/**
 * @param {string} name
 * @param {object} [request]
 */
export function call(name, request = {}) {
  return send(name, { headers: { "content-type": "application/json" }, body: JSON.stringify(request) });
}

/**
 * @param {Blob | string} body
 * @param {Record<string, string>} origin
 * @returns {Promise<{name: string, count: number}>}
 */
export function addMessages(body, origin) {
  return send(`add-messages?${new URLSearchParams(origin)}`, { body });
}

/**
 * Runs a task once at a time. A call during a run has it run once more, so the last always counts.
 * @param {() => Promise<void>} task
 * @returns {() => Promise<void>}
 */
export function latest(task) {
  /** @type {Promise<void> | null} */
  let running = null;
  let isWanted = false;
  const run = async () => {
    try {
      while (isWanted) {
        isWanted = false;
        await task();
      }
    } finally {
      running = null;
    }
  };
  return () => {
    isWanted = true;
    return (running ??= Promise.resolve().then(run));
  };
}
