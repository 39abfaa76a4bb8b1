// Draws a chart's lines, each pixel from its least to its greatest value, and lets a span be chosen.

import { fill, h, update } from "../../dom.js";
import { events } from "../../shell.js";
import { timeMarks, valueMarks } from "./axes.js";

/** @typedef {import("../../types.js").Chart} Chart */
/** @typedef {import("../../types.js").Line} Line */
/** @typedef {import("../../types.js").Span} Span */

const MARGIN = { left: 68, right: 20, top: 14, bottom: 28 };
/** Each has its colour in the style sheet. */
const COLOURS = 12;

const digits = new Intl.NumberFormat("en", { maximumSignificantDigits: 8 });
const compact = new Intl.NumberFormat("en", { maximumSignificantDigits: 5, notation: "compact" });
const stamp = (/** @type {number} */ time) => new Date(time).toLocaleString("sv-SE");

/**
 * @param {object} owner
 * @param {(span: Span | null) => void} owner.onZoom
 * @param {() => void} owner.onResize
 */
export function plot({ onZoom, onResize }) {
  /** @type {Chart | null} */
  let chart = null;
  /** @type {number | null} */
  let dragStart = null;
  let drawnPixels = 0;
  const canvas = h("canvas", { tabindex: 0, role: "img" });
  const band = h("div", { class: "band", hidden: true });
  const tip = h("div", { class: "tip", hidden: true });
  const legend = h("ul", { class: "legend", "aria-label": "Lines" });
  const frame = h("div", { class: "frame" }, canvas, band, tip);
  const element = h("div", { class: "plot" }, frame, legend);

  const pixels = () => Math.max(1, Math.round(frame.clientWidth - MARGIN.left - MARGIN.right));
  const swatch = (/** @type {number} */ place) => h("i", { class: `colour-${place % COLOURS}` });
  /** @param {Line} line */
  const nameOf = ({ series, column }) =>
    [series, (!series || chart?.lines.some((it) => it.column !== column)) && column].filter(Boolean).join(": ");
  /** @param {number} share Of the span, from its start. */
  const timeAt = (share) => (chart?.span ? chart.span[0] + share * (chart.span[1] - chart.span[0]) : 0);
  /** @param {MouseEvent} event */
  const shareOf = (event) =>
    Math.min(1, Math.max(0, (event.clientX - frame.getBoundingClientRect().left - MARGIN.left) / pixels()));

  function paint() {
    const [width, height] = [frame.clientWidth, frame.clientHeight];
    canvas.width = width * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    const pen = canvas.getContext("2d");
    if (!pen || !chart?.span || height < 60) return;
    const { lines, span, pixels: count } = chart;
    const colour = (/** @type {Element | null} */ of) => (of ? getComputedStyle(of).color : "");
    pen.scale(devicePixelRatio, devicePixelRatio);
    const points = lines.flatMap((line) => line.points);
    const low = points.reduce((least, point) => Math.min(least, point[1]), Infinity);
    const high = points.reduce((greatest, point) => Math.max(greatest, point[2]), -Infinity);
    const marks = valueMarks(low, high, Math.max(2, Math.floor(height / 70)));
    const bottom = height - MARGIN.bottom;
    const y = (/** @type {number} */ value) =>
      bottom - ((value - marks[0]) / (marks[marks.length - 1] - marks[0])) * (bottom - MARGIN.top);
    const x = (/** @type {number} */ share) => MARGIN.left + share * pixels();

    pen.font = `11px ${getComputedStyle(canvas).fontFamily}`;
    pen.textBaseline = "middle";
    /** @type {(text: string, at: Span, rule: [number, number, number, number]) => void} */
    const mark = (text, at, rule) => {
      pen.fillStyle = colour(frame);
      pen.fillRect(...rule);
      pen.fillStyle = colour(canvas);
      pen.fillText(text, ...at, pen.textAlign === "right" ? MARGIN.left - 12 : undefined);
    };
    pen.textAlign = "right";
    const labels = marks.map((value) => compact.format(value));
    const isCompact = Math.max(-low, high) >= 1e6 && new Set(labels).size === labels.length;
    for (const [place, value] of marks.entries()) {
      mark(
        isCompact ? labels[place] : digits.format(value),
        [MARGIN.left - 8, y(value)],
        [MARGIN.left, Math.round(y(value)), pixels(), 1],
      );
    }
    pen.textAlign = "center";
    for (const [time, label] of timeMarks(span[0], span[1], pixels() / 90)) {
      const at = x((time - span[0]) / (span[1] - span[0]));
      if (at < width - 32) mark(label, [at, bottom + 15], [Math.round(at), MARGIN.top, 1, bottom - MARGIN.top]);
    }

    pen.lineWidth = 1.5;
    pen.lineJoin = "round";
    for (const [place, { points: own }] of lines.entries()) {
      pen.fillStyle = pen.strokeStyle = colour(legend.children[place].firstElementChild);
      pen.beginPath();
      for (const [pixel, least, greatest] of own) {
        pen.lineTo(x((pixel + 0.5) / count), y(least));
        pen.lineTo(x((pixel + 0.5) / count), y(greatest));
      }
      pen.stroke();
      for (const [pixel, least] of own.length < count / 16 ? own : []) {
        pen.beginPath();
        pen.arc(x((pixel + 0.5) / count), y(least), 2.5, 0, 2 * Math.PI);
        pen.fill();
      }
    }
  }

  /** @param {MouseEvent} event */
  function hover(event) {
    if (!chart) return;
    const share = shareOf(event);
    const from = Math.min(share, dragStart ?? share);
    band.style.left = `${MARGIN.left + from * pixels()}px`;
    band.style.width = `${Math.max(1, Math.abs(share - (dragStart ?? share)) * pixels())}px`;
    const pixel = share * chart.pixels;
    /** @type {(line: Line, place: number) => HTMLElement} */
    const reading = (line, place) => {
      const [, least, greatest] = line.points.reduce((best, it) =>
        Math.abs(it[0] - pixel) < Math.abs(best[0] - pixel) ? it : best,
      );
      const value = least === greatest ? digits.format(least) : `${digits.format(least)} to ${digits.format(greatest)}`;
      return h("div", {}, swatch(place), h("span", {}, nameOf(line)), h("b", {}, value));
    };
    fill(tip, h("small", {}, stamp(timeAt(share))), chart.lines.map(reading));
    band.hidden = tip.hidden = false;
    const at = MARGIN.left + share * pixels();
    tip.style.left = `${share > 0.5 ? at - tip.offsetWidth - 12 : at + 12}px`;
  }

  /** @type {(from: number, to: number) => void} */
  const zoom = (from, to) => void (chart && timeAt(to) - timeAt(from) >= 1 && onZoom([timeAt(from), timeAt(to)]));
  canvas.addEventListener("pointerdown", (event) => {
    dragStart = shareOf(event);
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener("pointermove", hover);
  canvas.addEventListener("pointerleave", () => (band.hidden = tip.hidden = true));
  canvas.addEventListener("pointerup", (event) => {
    const [from, to] = [dragStart ?? 0, shareOf(event)].sort((a, b) => a - b);
    if (dragStart !== null && (to - from) * pixels() > 4) zoom(from, to);
    dragStart = null;
    band.hidden = tip.hidden = true;
  });
  canvas.addEventListener("dblclick", () => onZoom(null));
  canvas.addEventListener("keydown", (event) => {
    const next = {
      "+": [0.25, 0.75],
      "=": [0.25, 0.75],
      "-": [-0.5, 1.5],
      ArrowLeft: [-0.25, 0.75],
      ArrowRight: [0.25, 1.25],
    }[event.key];
    if (next && !event.ctrlKey && !event.metaKey) zoom(next[0], next[1]);
    else if (event.key === "Escape") onZoom(null);
  });
  new ResizeObserver(() => {
    paint();
    if (chart && frame.clientWidth > 0 && Math.abs(pixels() - drawnPixels) > 8) onResize();
  }).observe(frame);
  events.addEventListener("theme", paint);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", paint);

  /** @param {Chart | null} next */
  function draw(next) {
    [chart, drawnPixels] = [next, pixels()];
    const names = chart?.lines.map(nameOf) ?? [];
    const span = chart?.span?.map(stamp).join(" to ");
    update(legend, [names, span], () => [
      ...names.map((name, place) => h("li", {}, swatch(place), name)),
      span && h("li", { class: "span" }, span),
    ]);
    canvas.ariaLabel = `Chart of ${names.join(", ") || "nothing"}. Plus and minus zoom, the arrows move, and Escape shows all.`;
    paint();
  }
  return { element, draw, pixels };
}
