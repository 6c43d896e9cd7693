"use strict";
// Which frame is shown, how it is coloured, and which atom is marked.

const PERIOD = 1200; // ms, of a vibration
const OUTSIDE_SHRINKING = 0.25; // of atoms outside a region, so that it shows through them

class Player {
  // `pinned` is the number of the atom that the user clicked. Without one, the worst is marked.
  constructor(data, onMove) {
    Object.assign(this, { data, onMove, index: 0, timer: null, pinned: null, isVibrating: false });
    try {
      this.scene = new Scene(byId("viewer"), (atom) => this.pin(atom));
    } catch {
      byId("viewer").textContent = "This browser has no WebGL, which the 3D view needs.";
    }
    for (const [quantity, { name }] of Object.entries(QUANTITIES)) {
      if (quantity === "element" || data.shots.some((shot) => quantity in shot.columns)) {
        add(byId("quantity"), "option", name).value = quantity;
      }
    }
    this.listen();
    this.reopen();
    if (this.shot.mode) this.play(!matchMedia("(prefers-reduced-motion: reduce)").matches);
  }

  listen() {
    const { scene } = this;
    byId("position").max = this.data.shots.length - 1;
    byId("position").oninput = (event) => this.show(Number(event.target.value));
    byId("play").onclick = () => this.play(this.timer === null && !this.isVibrating);
    byId("reopen").onclick = () => this.reopen();
    byId("quantity").onchange = () => this.open({ shot: this.index });
    byId("own-scale").onchange = () => this.show(this.index);
    byId("cut").onchange = () => this.mark();
    byId("zoom-in").onclick = () => scene?.zoomBy(1.5);
    byId("zoom-out").onclick = () => scene?.zoomBy(1 / 1.5);
    byId("reset").onclick = () => {
      scene?.camera.reset();
      this.open({ shot: this.index });
    };
    addSaveButtons(byId("save-view"), () => `${this.data.title} ${this.shot.name}`, {
      ...(scene && { PNG: () => scene.picture(byId("key")) }),
      CSV: () => csvAddress(this.rows()),
    });
  }

  get shot() {
    return this.data.shots[this.index];
  }

  numberOf(atom) {
    return this.shot.indices ? this.shot.indices[atom] : atom;
  }

  // A mode vibrates. Other frames follow one another.
  play(on) {
    byId("play").textContent = on ? "Pause" : "Play";
    if (this.shot.mode) return this.vibrate(on);
    clearInterval(this.timer);
    this.timer = on ? setInterval(() => this.show((this.index + 1) % this.data.shots.length), 100) : null;
    if (on) byId("cut").checked = false; // The cut would leap about with the worst atom.
  }

  vibrate(on) {
    cancelAnimationFrame(this.request);
    this.isVibrating = on;
    const move = (now) => {
      this.scene?.displace(Math.sin((2 * Math.PI * now) / PERIOD));
      this.request = requestAnimationFrame(move);
    };
    if (on) this.request = requestAnimationFrame(move);
    else this.scene?.displace(0);
  }

  reopen() {
    const { shot, quantity } = this.data.opening;
    byId("quantity").value = quantity;
    this.pinned = null;
    this.scene?.camera.reset();
    this.open({ shot });
  }

  // Follows a link of a chart. One without a frame leaves the view as it is.
  open({ name, shot, stand_in: standIn }) {
    if (!this.shot.mode) this.play(false);
    this.show(shot ?? this.index, true);
    if (!standIn) return;
    byId("stand-in").hidden = false;
    byId("stand-in").textContent = `${capitalised(name)} has no frame of its own here. This is ${this.shot.name}, ${standIn}.`;
  }

  show(index, reveals = false) {
    const { data } = this;
    const shot = data.shots[(this.index = index)];
    const quantity = byId("quantity").value;
    if (this.common?.quantity !== quantity) this.common = new Colouring(data, quantity, data.shots);
    this.colouring = byId("own-scale").checked ? new Colouring(data, quantity, [shot]) : this.common;
    this.colouring.drawKey(byId("key"), shot);
    this.symbols = shot.symbols.split(" ");
    byId("position").value = index;
    byId("stand-in").hidden = true;
    write(byId("caption"), capitalised(shot.caption));
    const motion = shot.mode ? " The arrows show the mode, and its motion is exaggerated." : "";
    byId("meaning").textContent = this.colouring.meaning + motion;
    const size = (atom) => (shot.columns.part?.[atom] === OUTSIDE ? OUTSIDE_SHRINKING : 1);
    const radii = this.symbols.map((symbol, atom) => size(atom) * (0.15 + 0.4 * data.elements[symbol].radius));
    this.scene?.load(shot, this.symbols, radii, this.colouring.coloursOf(shot, this.symbols));
    this.mark(reveals);
    this.onMove(index);
  }

  pin(atom) {
    this.pinned = atom === null ? null : this.numberOf(atom);
    this.mark();
  }

  mark(reveals = false) {
    const { shot, scene, colouring } = this;
    const clicked = this.symbols.findIndex((_, atom) => this.numberOf(atom) === this.pinned);
    // A colouring that ranks no atom of this frame keeps the mark on the most uncertain.
    const ranks = [colouring.ranks, "epistemic"].find((name) => name in shot.worst);
    const worst = shot.worst[ranks] ?? null;
    const isRegion = shot.centre !== null;
    const where = isRegion && ranks !== "class_uncertainty" ? " in the region's core" : "";
    const lines = [
      clicked >= 0 && `Marked: ${this.describe(clicked)}.`,
      !(colouring.quantity in shot.columns) && colouring.lacking,
      worst !== null && `${QUANTITIES[ranks].worst}${where}: ${this.describe(worst)}.`,
      isRegion && `The region was cut around atom ${this.numberOf(shot.centre)}.`,
    ];
    byId("atom").replaceChildren();
    lines.filter(Boolean).forEach((line) => add(byId("atom"), "div", line));
    if (!scene) return;
    scene.marked = clicked >= 0 ? clicked : (worst ?? shot.centre);
    if (reveals) byId("cut").checked = scene.reveal();
    scene.isCut = byId("cut").checked;
    if (scene.isCut && scene.marked !== null) add(byId("atom"), "div", "The atoms in front of it are cut away.", "note");
    scene.draw();
  }

  describe(atom) {
    const { columns, fixed } = this.shot;
    const kinds = [this.symbols[atom], PARTS[columns.part?.[atom]]?.[0], this.data.classes[columns.class?.[atom]], fixed.includes(atom) && "fixed"];
    const values = NUMBERS.filter((name) => (columns[name]?.[atom] ?? null) !== null).map((name) =>
      withUnit(`${name.replace("_", " ")} ${figureOf(columns[name][atom])}`, QUANTITIES[name].unit),
    );
    return [`atom ${this.numberOf(atom)} (${kinds.filter(Boolean).join(", ")})`, ...values].join(", ");
  }

  rows() {
    const { columns, positions, mode } = this.shot;
    const names = Object.keys(columns);
    const words = { class: this.data.classes, part: PARTS.map(([name]) => name) };
    const valueOf = (name, atom) => words[name]?.[columns[name][atom]] ?? columns[name][atom]; // What is not known stays empty.
    const moves = mode ? ["x", "y", "z"].map((axis) => `mode in ${axis} (Å)`) : [];
    return [
      ["atom", "element", "x (Å)", "y (Å)", "z (Å)", ...names.map((name) => titleOf(QUANTITIES[name])), ...moves],
      ...this.symbols.map((symbol, atom) => [
        this.numberOf(atom),
        symbol,
        ...positions.slice(3 * atom, 3 * atom + 3),
        ...names.map((name) => valueOf(name, atom)),
        ...(mode?.slice(3 * atom, 3 * atom + 3) ?? []),
      ]),
    ];
  }
}
