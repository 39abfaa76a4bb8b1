// Numbers, sizes and times in words.

const whole = new Intl.NumberFormat("en");
const rounded = new Intl.NumberFormat("en", { maximumSignificantDigits: 2 });

/** @param {number} value */
export const number = (value) => whole.format(value);

/**
 * @param {number} count
 * @param {string} noun
 * @param {string} [plural]
 */
export const counted = (count, noun, plural = `${noun}s`) => `${number(count)} ${count === 1 ? noun : plural}`;

/** @param {number} value */
export const roughly = (value) => (value >= 100 ? number(Math.round(value)) : rounded.format(value));

/** @param {number} perSecond */
export function rate(perSecond) {
  if (perSecond <= 0) return "";
  if (perSecond >= 0.5) return `${roughly(perSecond)}/s`;
  return perSecond * 60 >= 0.5 ? `${roughly(perSecond * 60)}/min` : `${roughly(perSecond * 3600)}/h`;
}

/** @param {number} count */
export function bytes(count) {
  if (count < 1024) return counted(count, "byte");
  return count < 1 << 20 ? `${roughly(count / 1024)} KiB` : `${roughly(count / (1 << 20))} MiB`;
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 1) return `${roughly(seconds * 1000)} ms`;
  if (seconds < 90) return `${roughly(seconds)} s`;
  if (seconds < 5400) return `${Math.round(seconds / 60)} min`;
  return seconds < 172800 ? `${roughly(seconds / 3600)} h` : `${roughly(seconds / 86400)} days`;
}

/**
 * In the browser's time zone. Today's has no date.
 * @param {number} millis
 */
export function moment(millis) {
  const time = new Date(millis);
  const text = time.toLocaleString("sv-SE");
  return time.toDateString() === new Date().toDateString() ? text.slice(-8) : text;
}
