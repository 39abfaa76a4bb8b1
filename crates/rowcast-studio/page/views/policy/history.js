// Undo and redo, over whole texts, so that they cover clicks and typing alike.

/** Changes of one kind that follow within this time are undone together. */
const PAUSE = 700;
const DEPTH = 200;

export function history() {
  /** @type {string[]} */
  let past = [];
  /** @type {string[]} */
  let future = [];
  let last = { kind: "", time: 0 };
  /**
   * @param {string[]} from
   * @param {string[]} to
   * @param {string} text
   */
  const move = (from, to, text) => {
    last = { kind: "", time: 0 };
    if (from.length > 0) to.push(text);
    return from.pop() ?? text;
  };
  return {
    /**
     * @param {string} before
     * @param {string} kind With `""`, it is a step of its own.
     */
    note(before, kind) {
      if (!kind || kind !== last.kind || Date.now() - last.time > PAUSE) past = [...past.slice(1 - DEPTH), before];
      future = [];
      last = { kind, time: Date.now() };
    },
    /** @param {string} text */
    undo: (text) => move(past, future, text),
    /** @param {string} text */
    redo: (text) => move(future, past, text),
    canUndo: () => past.length > 0,
    canRedo: () => future.length > 0,
  };
}
