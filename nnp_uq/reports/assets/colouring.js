"use strict";
// What the atoms are coloured by, and the key to it.

const NUMBERS = ["epistemic", "aleatoric", "error", "class_uncertainty", "charge"];

// `ranks` names the number by which an atom is the worst under this colouring, and `lacking` is said
// of a frame without it.
const QUANTITIES = {
  epistemic: {
    name: "epistemic uncertainty",
    unit: "eV/Å",
    ranks: "epistemic",
    worst: "Most uncertain",
    meaning: "Epistemic uncertainty is the error that the model expects in one component of an atom's force. It grows where the surroundings are new to the model.",
    lacking: "The uncertainty of this frame is not known, because no model was evaluated on it.",
  },
  aleatoric: {
    name: "aleatoric uncertainty",
    unit: "eV/Å",
    ranks: "aleatoric",
    worst: "Most uncertain (aleatoric)",
    meaning: "Aleatoric uncertainty is the misfit that remains on such atoms inside the model's training data. More training lowers it.",
    lacking: "The uncertainty of this frame is not known, because no model was evaluated on it.",
  },
  error: {
    name: "force error",
    unit: "eV/Å",
    ranks: "error",
    worst: "Largest error",
    meaning: "The force error is the length of the difference between the model's force and the reference's.",
    lacking: "The force error of this frame is not known, because it was not computed by both the model and the reference.",
  },
  charge: {
    name: "charge",
    unit: "e",
    isSigned: true,
    lacking: "The charges of this frame were not saved.",
    meaning: "The model's partial charges give its dipoles and its long-range forces. Like all partial charges, they are not observable one by one.",
  },
  element: { name: "element", meaning: "Atoms are sized by their covalent radius." },
  part: {
    name: "part of the region",
    lacking: "This frame is of the whole box, and shows no region.",
    meaning: "The reference computed the core and the buffer around it. Only the core has the surroundings that it has in the box, so errors are measured there.",
  },
  class: {
    name: "class",
    ranks: "class_uncertainty",
    lacking: "The classes of this frame are not known.",
    meaning: "The class is the kind of surroundings, among the examples, that an atom's resemble.",
  },
  class_uncertainty: {
    name: "uncertainty of the class",
    ranks: "class_uncertainty",
    worst: "Most uncertain class",
    meaning: "The uncertainty of the class runs from 0, like the examples, to 1, like none of them.",
    lacking: "The uncertainty of this frame's classes is not known.",
  },
};
const CLASS_COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#f0e442", "#8c564b", "#6a3d9a"];
const SIGNED_COLOURS = ["#b2182b", "#c43c3c", "#d6604d", "#e58368", "#f4a582", "#fad0bb", "#f7f7f7", "#c4deea", "#92c5de", "#6aacd0", "#4393c3", "#327cb7", "#2166ac"];
const UNKNOWN_COLOUR = "#d7191c";
const NO_VALUE_COLOUR = "#bbbbbb";
const PARTS = [["core", "#d55e00"], ["buffer", "#56b4e9"], ["outside", NO_VALUE_COLOUR]];
const OUTSIDE = 2;

class Colouring {
  // Its scale spans the finite values of `shots`.
  constructor(data, quantity, shots) {
    Object.assign(this, { data, quantity, ...QUANTITIES[quantity] });
    let [low, high] = [Infinity, 0];
    for (const shot of shots) {
      for (const value of shot.columns[quantity] ?? []) {
        if (Number.isFinite(value) && (value > 0 || this.isSigned)) [low, high] = [Math.min(low, value), Math.max(high, Math.abs(value))];
      }
    }
    [this.low, this.high] = high ? [Math.min(Math.max(low, high / 1000), high / 2), high] : [0.01, 1];
    this.colours = this.isSigned ? SIGNED_COLOURS : data.colours;
  }

  coloursOf(shot, symbols) {
    if (this.quantity === "element") return symbols.map((symbol) => this.data.elements[symbol].colour);
    const values = shot.columns[this.quantity] ?? symbols.map(() => null);
    return values.map((value) => {
      if (value === null) return NO_VALUE_COLOUR;
      if (this.quantity === "part") return PARTS[value][1];
      return this.quantity === "class" ? this.classColour(value) : this.scaleColour(value);
    });
  }

  classColour(index) {
    return this.data.classes[index] === "unknown" ? UNKNOWN_COLOUR : CLASS_COLOURS[index % CLASS_COLOURS.length];
  }

  // Uncertainties span decades, so their scale is logarithmic.
  shareOf(value) {
    return this.isSigned ? (1 + value / this.high) / 2 : Math.log(value / this.low) / Math.log(this.high / this.low);
  }

  valueAt(share) {
    return this.isSigned ? (2 * share - 1) * this.high : this.low * (this.high / this.low) ** share;
  }

  scaleColour(value) {
    const { colours } = this;
    return colours[Math.round(Math.min(Math.max(this.shareOf(value), 0), 1) * (colours.length - 1))];
  }

  // On a canvas, so that a saved picture has it too. A frame without a number gets no scale.
  drawKey(canvas, shot) {
    const pen = penOf(canvas);
    const [width, height] = [canvas.clientWidth, canvas.clientHeight];
    const words = titleOf(this).replace("of the ", "of\u00a0the ").split(" ");
    const print = (text, x, y) => Object.assign(pen, { fillStyle: "#1d2329", font: "12px sans-serif" }).fillText(text, x, y, width - x - 2);
    words.forEach((word, line) => print(word, 6, 16 + 15 * line));
    let top = 22 + 15 * words.length;
    const swatches = this.swatches(shot);
    const hasScale = NUMBERS.includes(this.quantity) && shot.columns[this.quantity]?.some(Number.isFinite);
    const ticks = hasScale ? [4, 3, 2, 1, 0].map((i) => figureOf(this.valueAt(i / 4), 2)) : [];
    if (hasScale) {
      const length = height - top - 20 - 24 * swatches.length;
      ticks.forEach((label, i) => print(label, 28, top + (i * length) / 4));
      const gradient = pen.createLinearGradient(0, top + length, 0, top);
      this.colours.forEach((colour, i, all) => gradient.addColorStop(i / (all.length - 1), colour));
      Object.assign(pen, { fillStyle: gradient }).fillRect(6, top, 16, length);
      top += length + 24;
    }
    const step = Math.min(20, (height - top) / swatches.length);
    swatches.forEach(([name, colour], i) => {
      print(name, 28, top + i * step);
      Object.assign(pen, { fillStyle: colour }).fillRect(8, top + i * step - 6, 13, 13);
      pen.strokeRect(8, top + i * step - 6, 13, 13);
    });
    canvas.setAttribute("aria-label", `${titleOf(this)}: ${[...ticks, ...swatches.map(([name]) => name)].join(", ")}`);
  }

  swatches(shot) {
    if (this.quantity === "element") return Object.entries(this.data.elements).map(([symbol, { colour }]) => [symbol, colour]);
    const values = shot.columns[this.quantity] ?? [null];
    if (values.includes(null) || values.includes(Infinity)) {
      return [values.includes(Infinity) && ["∞", this.colours.at(-1)], values.includes(null) && ["not known", NO_VALUE_COLOUR]].filter(Boolean);
    }
    if (this.quantity === "part") return PARTS.filter((_, part) => values.includes(part));
    return this.quantity === "class" ? this.data.classes.map((name, index) => [name, this.classColour(index)]) : [];
  }
}
