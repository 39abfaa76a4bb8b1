// Round places for the marks of an axis.

const TIME_STEPS = [
  1, 10, 100, 500, 1e3, 2e3, 5e3, 15e3, 30e3, 60e3, 120e3, 300e3, 900e3, 1800e3, 3600e3, 10800e3, 21600e3, 43200e3,
];
const DAY = 86400e3;

/**
 * 1, 2 or 5 times a power of ten.
 * @param {number} least
 */
function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
}

/**
 * The first is no more than `low`, and the last no less than `high`.
 * @param {number} low
 * @param {number} high
 * @param {number} count About how many.
 */
export function valueMarks(low, high, count) {
  const margin = high - low > Math.abs(high) * 1e-12 ? 0 : Math.abs(high) * 0.05 || 1;
  const step = roundStep((high / 2 - low / 2 + margin) / (count / 2));
  const [first, last] = [Math.floor((low - margin) / step), Math.ceil((high + margin) / step)];
  return Array.from({ length: last - first + 1 }, (_, place) => Number(((first + place) * step).toPrecision(15)));
}

/**
 * Each with its label, in the browser's time zone.
 * @param {number} start
 * @param {number} end
 * @param {number} count At most how many.
 * @returns {[number, string][]}
 */
export function timeMarks(start, end, count) {
  const least = (end - start) / count;
  const step = TIME_STEPS.find((it) => it >= least) ?? DAY * roundStep(Math.max(least / DAY, 1));
  const offset = (/** @type {number} */ time) => new Date(time).getTimezoneOffset() * -60e3;
  /** @type {[number, string][]} */
  const marks = [];
  for (let local = Math.ceil((start + offset(start)) / step) * step; local - offset(local) < end; local += step) {
    const text = new Date(local).toISOString();
    const clock = text.slice(11, step < 1e3 ? 23 : step < 60e3 ? 19 : 16);
    marks.push([local - offset(local), local % DAY === 0 ? text.slice(0, 10) : clock]);
  }
  return marks;
}
