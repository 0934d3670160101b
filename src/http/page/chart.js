/** A line chart of the last minutes. The pointer or the arrow keys show the values of that moment. */

import { make, show } from "./dom.js";
import { duration, UNKNOWN } from "./format.js";

/** @typedef {(number | null)[]} Series Oldest first. `null` is a missing sample. */

const FEWEST_STEPS = 30;
/** @type {Record<string, number>} In samples. */
const MOVES = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity };

/**
 * @param {string} tag
 * @param {Record<string, string>} attributes
 */
function shape(tag, attributes) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}

/** @param {number} value */
function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * ([1, 1.5, 2, 3, 4, 6, 8].find((factor) => factor * unit >= value) ?? 10);
}

/**
 * Splits a series at its missing samples, and scales the points to a unit square.
 * @param {Series} series
 * @param {number} steps
 * @param {number} top
 */
function stretches(series, steps, top) {
  /** @type {[number, number][][]} */
  const found = [[]];
  series.forEach((value, index) => {
    if (value === null) found.push([]);
    else found.at(-1)?.push([1 - (series.length - 1 - index) / steps, 1 - value / top]);
  });
  return found.filter((points) => points.length > 0);
}

export class Chart {
  #readout = make("p", "readout value");
  #above = make("div", "axis");
  #below = make("div", "axis");
  #plot = shape("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none", "aria-hidden": "true" });
  /** @type {Series[]} */
  #series = [];
  #stepSeconds = 1;
  /** @type {number | null} Where the pointer is, from 0 at the left to 1 at the right. */
  #pointer = null;
  #settings;

  /**
   * @param {HTMLElement} card
   * @param {{names: string[], format: (value: number) => string, lowestTop: number}} settings
   */
  constructor(card, settings) {
    this.#settings = settings;
    card.append(this.#readout, this.#above, this.#plot, this.#below);
    this.#plot.addEventListener("pointermove", (event) => {
      const { left, width } = this.#plot.getBoundingClientRect();
      this.#pointer = Math.min(Math.max((event.clientX - left) / width, 0), 1);
      this.#draw();
    });
    const leave = () => {
      this.#pointer = null;
      this.#draw();
    };
    this.#plot.addEventListener("pointerleave", leave);
    card.addEventListener("blur", leave);
    card.tabIndex = 0;
    card.addEventListener("keydown", (event) => {
      const move = MOVES[event.key];
      if (!move) return;
      event.preventDefault();
      this.#pointer = Math.min(Math.max((this.#pointer ?? 1) + move / this.#steps(), 0), 1);
      this.#draw();
    });
  }

  /**
   * @param {Series[]} series
   * @param {number} stepSeconds
   */
  update(series, stepSeconds) {
    this.#series = series;
    this.#stepSeconds = stepSeconds;
    this.#draw();
  }

  #steps() {
    return Math.max(FEWEST_STEPS, ...this.#series.map((series) => series.length - 1));
  }

  #draw() {
    const { names, format, lowestTop } = this.#settings;
    const steps = this.#steps();
    const top = roundUp(Math.max(lowestTop, ...this.#series.flat().map((value) => value ?? 0)));
    const stepsBack = Math.round((1 - (this.#pointer ?? 1)) * steps);

    const paths = [shape("path", { class: "grid", d: "M0,0H1M0,.5H1M0,1H1" })];
    const values = this.#series.map((series, index) => {
      const lines = stretches(series, steps, top);
      const curve = lines.map((points) => `M${points.join("L")}`);
      const dots = lines.filter((points) => points.length === 1).map((point) => `M${point}h0`);
      const area = lines.map((points) => `M${points[0]?.[0]},1L${points.join("L")}V1Z`);
      paths.push(
        shape("path", { class: `area series-${index}`, d: area.join("") }),
        shape("path", { class: `curve series-${index}`, d: curve.join("") }),
        shape("path", { class: `dots series-${index}`, d: dots.join("") }),
      );
      const value = series.at(-1 - stepsBack) ?? null;
      const name = make("small", `series-${index}`, names[index] ?? "");
      return make("span", "", value === null ? UNKNOWN : format(value), name);
    });
    if (stepsBack > 0)
      paths.push(shape("path", { class: "cursor", d: `M${1 - stepsBack / steps},0V1` }));

    const ago = (/** @type {number} */ back) => `${duration(back * this.#stepSeconds)} ago`;
    show(this.#plot, ...paths);
    this.#readout.ariaLive = this.#pointer === null ? "off" : "polite";
    show(this.#readout, ...values);
    show(
      this.#above,
      make("span", "", format(top)),
      make("span", "", stepsBack ? ago(stepsBack) : ""),
    );
    show(this.#below, make("span", "", ago(steps)), make("span", "", "now"));
  }
}
