"use strict";
// Which frame is shown, how it is coloured, and which atom is marked.

const NUMBERS = ["epistemic", "aleatoric", "error", "class_uncertainty", "charge"];

class Player {
  // `pinned` is the number of the atom that the user clicked. Without one, the worst is marked.
  constructor(data, onMove) {
    Object.assign(this, { data, onMove, index: 0, timer: null, pinned: null });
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
  }

  listen() {
    const { scene } = this;
    byId("position").max = this.data.shots.length - 1;
    byId("position").oninput = (event) => this.show(Number(event.target.value));
    byId("play").onclick = () => this.play(this.timer === null);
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

  play(on) {
    clearInterval(this.timer);
    this.timer = on ? setInterval(() => this.show((this.index + 1) % this.data.shots.length), 100) : null;
    byId("play").textContent = on ? "Pause" : "Play";
    if (on) byId("cut").checked = false; // The cut would leap about with the worst atom.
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
    this.play(false);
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
    this.colouring.drawKey(byId("key"));
    this.symbols = shot.symbols.split(" ");
    byId("position").value = index;
    byId("stand-in").hidden = true;
    write(byId("caption"), capitalised(shot.caption));
    byId("meaning").textContent = this.colouring.meaning;
    const radii = this.symbols.map((symbol) => 0.15 + 0.4 * data.elements[symbol].radius);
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
    const worst = shot.worst[colouring.ranks] ?? null;
    const lines = [
      clicked >= 0 && `Marked: ${this.describe(clicked)}.`,
      worst === null ? `This frame has no ${QUANTITIES[colouring.ranks].name}.` : `${colouring.worst}: ${this.describe(worst)}.`,
    ];
    byId("atom").replaceChildren();
    lines.filter(Boolean).forEach((line) => add(byId("atom"), "div", line));
    if (!scene) return;
    scene.marked = clicked >= 0 ? clicked : worst;
    if (reveals) byId("cut").checked = scene.reveal();
    scene.isCut = byId("cut").checked;
    if (scene.isCut && scene.marked !== null) add(byId("atom"), "div", "The atoms in front of it are cut away.", "note");
    scene.draw();
  }

  describe(atom) {
    const { columns, fixed } = this.shot;
    const kinds = [this.symbols[atom], this.data.classes[columns.class?.[atom]], fixed.includes(atom) && "fixed"];
    const values = NUMBERS.filter((name) => name in columns).map((name) =>
      withUnit(`${name.replace("_", " ")} ${figureOf(columns[name][atom])}`, QUANTITIES[name].unit),
    );
    return [`atom ${this.numberOf(atom)} (${kinds.filter(Boolean).join(", ")})`, ...values].join(", ");
  }

  rows() {
    const { columns, positions } = this.shot;
    const names = Object.keys(columns);
    const valueOf = (name, atom) => (name === "class" ? this.data.classes[columns.class[atom]] : (columns[name][atom] ?? Infinity));
    return [
      ["atom", "element", "x (Å)", "y (Å)", "z (Å)", ...names.map((name) => titleOf(QUANTITIES[name]))],
      ...this.symbols.map((symbol, atom) => [
        this.numberOf(atom),
        symbol,
        ...positions.slice(3 * atom, 3 * atom + 3),
        ...names.map((name) => valueOf(name, atom)),
      ]),
    ];
  }
}
