"use strict";
// What the atoms are coloured by, and the key to it.

// `ranks` names the number by which an atom is the worst under this colouring.
const QUANTITIES = {
  epistemic: {
    name: "epistemic uncertainty",
    unit: "eV/Å",
    ranks: "epistemic",
    worst: "Most uncertain",
    meaning: "Epistemic uncertainty is the error that the model expects in one component of an atom's force. It grows where the surroundings are new to the model.",
  },
  aleatoric: {
    name: "aleatoric uncertainty",
    unit: "eV/Å",
    ranks: "aleatoric",
    worst: "Most uncertain (aleatoric)",
    meaning: "Aleatoric uncertainty is the misfit that remains on such atoms inside the model's training data. More training lowers it.",
  },
  error: {
    name: "force error",
    unit: "eV/Å",
    ranks: "error",
    worst: "Largest error",
    meaning: "The force error is the length of the model's force less the reference's. Only frames that the reference has computed have one.",
  },
  charge: {
    name: "charge",
    unit: "e",
    isSigned: true,
    ranks: "epistemic",
    worst: "Most uncertain",
    meaning: "The model's partial charges give its dipoles and its long-range forces. Like all partial charges, they are not observable one by one.",
  },
  element: { name: "element", ranks: "epistemic", worst: "Most uncertain", meaning: "Atoms are sized by their covalent radius." },
  class: {
    name: "class",
    ranks: "class_uncertainty",
    worst: "Most uncertain class",
    meaning: "The class is the kind of surroundings, among the examples, that an atom's resemble. Of a region, it is the part.",
  },
  class_uncertainty: {
    name: "uncertainty of the class",
    ranks: "class_uncertainty",
    worst: "Most uncertain class",
    meaning: "The uncertainty of the class runs from 0, like the examples, to 1, like none of them.",
  },
};
const CLASS_COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#f0e442", "#8c564b", "#6a3d9a"];
const SIGNED_COLOURS = ["#b2182b", "#c43c3c", "#d6604d", "#e58368", "#f4a582", "#fad0bb", "#f7f7f7", "#c4deea", "#92c5de", "#6aacd0", "#4393c3", "#327cb7", "#2166ac"];
const UNKNOWN_COLOUR = "#d7191c";
const NO_VALUE_COLOUR = "#bbbbbb";

class Colouring {
  // Its scale spans the values of `shots`.
  constructor(data, quantity, shots) {
    Object.assign(this, { data, quantity, ...QUANTITIES[quantity] });
    let [low, high] = [Infinity, 0];
    for (const shot of shots) {
      for (const value of shot.columns[quantity] ?? []) {
        if (value > 0 || this.isSigned) [low, high] = [Math.min(low, value), Math.max(high, Math.abs(value))];
      }
    }
    [this.low, this.high] = high ? [Math.min(Math.max(low, high / 1000), high / 2), high] : [0.01, 1];
    this.colours = this.isSigned ? SIGNED_COLOURS : data.colours;
  }

  coloursOf(shot, symbols) {
    if (this.quantity === "element") return symbols.map((symbol) => this.data.elements[symbol].colour);
    const values = shot.columns[this.quantity];
    if (!values) return symbols.map(() => NO_VALUE_COLOUR);
    return values.map((value) => (this.quantity === "class" ? this.classColour(value) : this.scaleColour(value)));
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
    const share = value === null ? 1 : this.shareOf(value);
    return colours[Math.round(Math.min(Math.max(share, 0), 1) * (colours.length - 1))];
  }

  // On a canvas, so that a saved picture has it too.
  drawKey(canvas) {
    const pen = penOf(canvas);
    const [width, height] = [canvas.clientWidth, canvas.clientHeight];
    const words = titleOf(this).replace("of the ", "of\u00a0the ").split(" ");
    const print = (text, x, y) => Object.assign(pen, { fillStyle: "#1d2329", font: "12px sans-serif" }).fillText(text, x, y, width - x - 2);
    words.forEach((word, line) => print(word, 6, 16 + 15 * line));
    const top = 22 + 15 * words.length;
    const swatches = this.swatches();
    const labels = swatches?.map(([name]) => name) ?? [4, 3, 2, 1, 0].map((i) => figureOf(this.valueAt(i / 4), 2));
    const step = swatches ? Math.min(20, (height - top) / labels.length) : (height - top - 20) / 4;
    labels.forEach((label, i) => print(label, 28, top + i * step));
    if (swatches) {
      swatches.forEach(([, colour], i) => {
        Object.assign(pen, { fillStyle: colour }).fillRect(8, top + i * step - 6, 13, 13);
        pen.strokeRect(8, top + i * step - 6, 13, 13);
      });
    } else {
      const gradient = pen.createLinearGradient(0, top + 4 * step, 0, top);
      this.colours.forEach((colour, i, all) => gradient.addColorStop(i / (all.length - 1), colour));
      Object.assign(pen, { fillStyle: gradient }).fillRect(6, top, 16, 4 * step);
    }
    canvas.setAttribute("aria-label", `${titleOf(this)}: ${labels.join(", ")}`);
  }

  swatches() {
    if (this.quantity === "element") return Object.entries(this.data.elements).map(([symbol, { colour }]) => [symbol, colour]);
    return this.quantity === "class" ? this.data.classes.map((name, index) => [name, this.classColour(index)]) : null;
  }
}
