"use strict";
// The 3D player. Text reaches the page through textContent alone, so it is never markup.

const byId = (id) => document.getElementById(id);

function add(parent, tag, text = "", className = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text, className }));
}

const QUANTITIES = {
  epistemic: "epistemic uncertainty (eV/Å)",
  aleatoric: "aleatoric uncertainty (eV/Å)",
  class: "class",
  class_uncertainty: "uncertainty of the class",
};
const CLASS_COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#f0e442", "#8c564b", "#6a3d9a"];
const UNKNOWN_COLOUR = "#d7191c";
const NO_VALUE_COLOUR = "#bbbbbb";
const MOST_BONDED = 2000;

class Player {
  constructor(data, onMove) {
    Object.assign(this, { data, onMove, index: 0, timer: null });
    try {
      const options = { backgroundColor: "white", antialias: true, orthographic: true, minimumZoomToDistance: 1.3 };
      this.viewer = $3Dmol.createViewer(byId("viewer"), options);
    } catch {
      byId("viewer").textContent = "This browser has no WebGL, which the 3D view needs.";
    }
    for (const name of Object.keys(QUANTITIES)) {
      if (name === "epistemic" || data.shots.some((shot) => name in shot.columns)) {
        add(byId("quantity"), "option", name.replace("_", " ")).value = name;
      }
    }
    byId("position").max = data.shots.length - 1;
    byId("position").oninput = (event) => this.show(Number(event.target.value));
    byId("quantity").onchange = byId("own-scale").onchange = () => this.rescale();
    byId("play").onclick = () => this.play(this.timer === null);
    this.rescale();
  }

  play(on) {
    clearInterval(this.timer);
    this.timer = on ? setInterval(() => this.show((this.index + 1) % this.data.shots.length), 100) : null;
    byId("play").textContent = on ? "Pause" : "Play";
  }

  showNearest(x) {
    const gaps = this.data.shots.map((shot) => Math.abs(shot.x - x));
    this.play(false);
    this.show(gaps.indexOf(Math.min(...gaps)));
  }

  rescale() {
    this.quantity = byId("quantity").value;
    this.range = this.rangeOf(this.data.shots);
    this.show(this.index);
  }

  // Uncertainties span decades, so the scale is logarithmic.
  rangeOf(shots) {
    let [low, high] = [Infinity, 0];
    for (const shot of shots) {
      for (const value of shot.columns[this.quantity] ?? []) {
        if (value > 0) [low, high] = [Math.min(low, value), Math.max(high, value)];
      }
    }
    return high ? [Math.min(Math.max(low, high / 1000), high / 2), high] : [0.01, 1];
  }

  colourOf(value, [low, high]) {
    const { colours, classes } = this.data;
    if (value === undefined) return NO_VALUE_COLOUR;
    if (this.quantity === "class") {
      return classes[value] === "unknown" ? UNKNOWN_COLOUR : CLASS_COLOURS[value % CLASS_COLOURS.length];
    }
    // null is an infinite uncertainty.
    const share = value === null ? 1 : Math.log(value / low) / Math.log(high / low);
    return colours[Math.round(Math.min(Math.max(share, 0), 1) * (colours.length - 1))];
  }

  show(index) {
    const shot = this.data.shots[(this.index = index)];
    const range = byId("own-scale").checked ? this.rangeOf([shot]) : this.range;
    const symbols = shot.symbols.split(" ");
    const ranked = (shot.columns.epistemic ?? []).map((value) => value ?? Infinity);
    byId("position").value = index;
    byId("caption").textContent = shot.caption;
    byId("atom").textContent = ranked.length
      ? `Most uncertain: ${this.describe(shot, symbols, ranked.indexOf(Math.max(...ranked)))}`
      : "No uncertainty was recorded for this structure.";
    this.drawKey(range);
    if (this.viewer) this.drawAtoms(shot, symbols, range);
    this.onMove(shot.x);
  }

  describe(shot, symbols, atom) {
    const value = (name) => (name in shot.columns ? (shot.columns[name][atom] ?? "∞") : "none");
    const named = "class" in shot.columns ? `, ${this.data.classes[value("class")]}` : "";
    const number = shot.indices ? shot.indices[atom] : atom;
    return `atom ${number} (${symbols[atom]}${named}), epistemic ${value("epistemic")}, aleatoric ${value("aleatoric")} eV/Å`;
  }

  drawKey([low, high]) {
    const key = byId("key");
    key.textContent = QUANTITIES[this.quantity];
    if (this.quantity === "class") {
      this.data.classes.forEach((name, value) => {
        const row = add(key, "p");
        add(row, "span", "", "swatch").style.background = this.colourOf(value, []);
        add(row, "span", name);
      });
      return;
    }
    const scale = add(key, "div", "", "scale");
    add(scale, "div", "", "bar").style.background = `linear-gradient(to top, ${this.data.colours})`;
    const ticks = add(scale, "div", "", "ticks");
    for (const share of [1, 0.75, 0.5, 0.25, 0]) {
      add(ticks, "span", Number((low * (high / low) ** share).toPrecision(2)));
    }
  }

  drawAtoms(shot, symbols, range) {
    const { viewer } = this;
    const values = shot.columns[this.quantity] ?? [];
    const lines = symbols.map((symbol, i) => `${symbol} ${shot.positions.slice(3 * i, 3 * i + 3).join(" ")}`);
    viewer.removeAllModels();
    viewer.removeAllShapes();
    const text = `${symbols.length}\n\n${lines.join("\n")}\n`;
    const model = viewer.addModel(text, "xyz", { assignBonds: symbols.length <= MOST_BONDED });
    model.selectedAtoms({}).forEach((atom, i) => {
      const color = this.colourOf(values[i], range);
      const radius = 0.15 + 0.4 * this.data.radii[symbols[i]];
      atom.style = { sphere: { color, radius }, stick: { color, radius: 0.08 } };
      atom.clickable = true;
      atom.intersectionShape = { sphere: [], cylinder: [], line: [], triangle: [] };
      atom.callback = () => (byId("atom").textContent = this.describe(shot, symbols, i));
    });
    const reach = Math.max(1, ...model.selectedAtoms({}).map(({ x, y, z }) => Math.hypot(x, y, z)));
    if (!(Math.abs(reach / this.framed - 1) < 0.3)) {
      viewer.zoomTo({ model }).zoom(1.5);
      if (shot.cell && !this.framed) viewer.rotate(15, "x").rotate(-20, "y");
      this.framed = reach;
    }
    if (shot.cell) this.drawCell(shot.cell);
    viewer.render();
  }

  drawCell(cell) {
    const corner = (bits) => {
      const [x, y, z] = [0, 1, 2].map((k) => cell.reduce((sum, row, i) => sum + (((bits >> i) & 1) - 0.5) * row[k], 0));
      return { x, y, z };
    };
    for (let bits = 0; bits < 8; bits++) {
      for (const edge of [1, 2, 4].filter((edge) => !(bits & edge))) {
        this.viewer.addCylinder({ start: corner(bits), end: corner(bits | edge), radius: 0.03, color: "#555555" });
      }
    }
  }
}
