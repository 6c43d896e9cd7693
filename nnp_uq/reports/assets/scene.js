"use strict";
// The 3D view. 3Dmol draws atoms and bonds; the cell, the letters and the mark lie on a canvas over
// them, where nothing can hide or clip them.

const MOST_BONDED = 2000;
const MOST_IN_A_MOLECULE = 60; // that some turn shows all of
const ARROW_LENGTH = 3; // in amplitudes of a mode
const ARROW_COLOUR = "#009e73";
const LEAST_LETTERED_RADIUS = 6; // pixels

class Scene {
  // `onPick` gets the atom that was clicked, or null.
  constructor(element, onPick) {
    const options = { backgroundColor: "white", orthographic: true, nomouse: true, disableFog: true };
    this.viewer = $3Dmol.createViewer(element, options);
    this.overlay = Object.assign(add(element, "canvas"), { id: "overlay" });
    Object.assign(this, { camera: new Camera(element), marked: null, isCut: false });
    this.listen(onPick);
    new ResizeObserver(() => this.balls && this.draw()).observe(element);
  }

  listen(onPick) {
    const { overlay, camera } = this;
    let [last, travel] = [null, 0];
    overlay.onpointerdown = (event) => {
      [last, travel] = [event, 0];
      overlay.setPointerCapture(event.pointerId);
    };
    overlay.onpointermove = (event) => {
      if (!last) return;
      const step = [event.clientX - last.clientX, event.clientY - last.clientY];
      [last, travel] = [event, travel + Math.hypot(...step)];
      if (travel < 4) return;
      event.shiftKey ? camera.moveBy(...step) : camera.turnBy(...step);
      this.draw();
    };
    overlay.onpointerup = (event) => {
      if (last && travel < 4) onPick(this.atomAt(event.offsetX, event.offsetY));
      last = null;
    };
    overlay.onpointercancel = () => (last = null);
    // The wheel alone scrolls the page. A pinch on a trackpad comes with ctrlKey.
    overlay.onwheel = (event) => {
      if (!event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      this.zoomBy(Math.exp(-Math.max(Math.min(event.deltaY, 25), -25) / 100), { x: event.offsetX, y: event.offsetY });
    };
  }

  // Towards the marked atom, unless a point is given.
  zoomBy(factor, fixed = this.discs[this.marked]) {
    this.camera.zoomBy(factor, fixed ?? { x: this.overlay.clientWidth / 2, y: this.overlay.clientHeight / 2 });
    this.draw();
  }

  load({ positions, cell, mode, columns: { part } }, symbols, radii, colours) {
    this.balls = radii.map((radius, i) => [...positions.slice(3 * i, 3 * i + 3), radius]);
    const corner = (bits) => [0, 1, 2].map((k) => cell.reduce((sum, row, i) => sum + ((bits >> i) & 1) * row[k], 0));
    this.corners = cell ? [0, 1, 2, 3, 4, 5, 6, 7].map((bits) => [...corner(bits), 0]) : [];
    const isInside = (atom) => part?.[atom] !== OUTSIDE;
    Object.assign(this, { symbols, colours, mode, rest: this.balls });
    const ends = mode ? [...this.moved(ARROW_LENGTH, 0), ...this.moved(-1), ...this.moved(1)] : [];
    this.camera.frame([...this.balls, ...this.corners, ...ends], part?.includes(OUTSIDE) && this.balls.filter((_, atom) => isInside(atom)));

    // The atoms outside a region are a model of their own, which has no bonds.
    this.viewer.removeAllModels();
    this.drawn = [];
    for (const side of [true, false]) {
      const atoms = [...symbols.keys()].filter((atom) => isInside(atom) === side);
      if (!atoms.length) continue;
      const lines = atoms.map((atom) => `${symbols[atom]} ${this.balls[atom].slice(0, 3).join(" ")}`);
      const model = this.viewer.addModel(`${lines.length}\n\n${lines.join("\n")}\n`, "xyz", { assignBonds: side && lines.length <= MOST_BONDED });
      model.selectedAtoms({}).forEach((drawn, i) => {
        const color = colours[atoms[i]];
        this.drawn[atoms[i]] = Object.assign(drawn, { style: { sphere: { color, radius: radii[atoms[i]] }, stick: { color, radius: 0.08 } } });
      });
    }
    this.isLoaded = false;
  }

  // The balls at this multiple of the mode's amplitude, maybe with another radius.
  moved(share, radius) {
    return this.rest.map((ball, atom) => [...[0, 1, 2].map((k) => ball[k] + share * this.mode[3 * atom + k]), radius ?? ball[3]]);
  }

  // The bonds stay those of the structure at rest.
  displace(share) {
    this.balls = this.moved(share);
    this.balls.forEach(([x, y, z], atom) => Object.assign(this.drawn[atom], { x, y, z }));
    this.viewer.addStyle({}, {}); // 3Dmol builds its shapes anew only after a change of style.
    this.isLoaded = false;
    this.draw();
  }

  get isMolecule() {
    return !this.corners.length && this.balls.length <= MOST_IN_A_MOLECULE;
  }

  // Turns a molecule to show the marked atom. Returns whether a larger structure buries it.
  reveal() {
    if (this.isMolecule && !this.camera.isMoved) this.camera.face(this.balls, this.marked);
    if (this.marked === null || this.balls.length <= MOST_IN_A_MOLECULE) return false;
    const discs = this.camera.project(this.balls);
    const own = discs[this.marked];
    return discs.some((disc) => disc.depth > own.depth && Math.hypot(disc.x - own.x, disc.y - own.y) < disc.radius + own.radius / 2);
  }

  draw() {
    this.discs = this.camera.project(this.balls);
    const isCut = this.isCut && this.marked !== null;
    this.nearest = isCut ? this.discs[this.marked].depth + this.balls[this.marked][3] : Infinity;
    this.camera.aim(this.viewer, this.nearest);
    if (!this.isLoaded) this.viewer.render();
    this.isLoaded = true;
    const pen = Object.assign(penOf(this.overlay), { textAlign: "center" });
    if (this.mode) this.drawArrows(pen);
    if (new Set(this.symbols).size > 1) this.drawLetters(pen);
    if (this.corners.length) this.drawCell(pen);
    if (this.marked !== null) this.drawMark(pen);
  }

  atomAt(x, y, among = this.discs.keys()) {
    const covers = (disc) => Math.hypot(disc.x - x, disc.y - y) <= disc.radius && disc.depth <= this.nearest;
    if (this.marked !== null && covers(this.discs[this.marked])) return this.marked;
    let front = null;
    for (const atom of among) {
      if (covers(this.discs[atom]) && (front === null || this.discs[atom].depth > this.discs[front].depth)) front = atom;
    }
    return front;
  }

  drawLetters(pen) {
    const { clientWidth: width, clientHeight: height } = this.overlay;
    const inView = [...this.discs.keys()].filter((atom) => {
      const { x, y, radius, depth } = this.discs[atom];
      return x > -radius && x < width + radius && y > -radius && y < height + radius && depth <= this.nearest;
    });
    for (const atom of inView.filter((atom) => this.discs[atom].radius >= LEAST_LETTERED_RADIUS)) {
      const { x, y, radius } = this.discs[atom];
      if ([-0.5, 0.5].every((side) => this.atomAt(x + side * radius, y, inView) === atom)) this.drawLetter(pen, atom, radius);
    }
  }

  drawLetter(pen, atom, radius) {
    const [red, green, blue] = [1, 3, 5].map((at) => parseInt(this.colours[atom].slice(at, at + 2), 16));
    pen.fillStyle = 0.3 * red + 0.6 * green + 0.1 * blue > 140 ? "black" : "white";
    pen.font = `600 ${Math.min(1.2 * radius, 16)}px sans-serif`;
    pen.fillText(this.symbols[atom], this.discs[atom].x, this.discs[atom].y);
  }

  // Each begins at its atom's rim, and is left out if it would hardly show.
  drawArrows(pen) {
    const [tails, tips] = [this.rest, this.moved(ARROW_LENGTH)].map((balls) => this.camera.project(balls));
    Object.assign(pen, { strokeStyle: ARROW_COLOUR, lineWidth: 2.5, lineCap: "round" });
    this.discs.forEach(({ x, y, radius }, atom) => {
      const [right, down] = [tips[atom].x - tails[atom].x, tips[atom].y - tails[atom].y];
      const [length, angle] = [Math.hypot(right, down) / 2, Math.atan2(down, right)];
      if (length < 6) return;
      const along = (far, aside = 0) => `${x + far * Math.cos(angle) - aside * Math.sin(angle)} ${y + far * Math.sin(angle) + aside * Math.cos(angle)}`;
      const tip = radius + length;
      pen.stroke(new Path2D(`M${along(radius)}L${along(tip)}M${along(tip - 6, 4)}L${along(tip)}L${along(tip - 6, -4)}`));
    });
  }

  // The three edges that meet at the far corner are dashed.
  drawCell(pen) {
    const corners = this.camera.project(this.corners);
    const far = corners.reduce((farthest, corner, i) => (corner.depth < corners[farthest].depth ? i : farthest), 0);
    Object.assign(pen, { strokeStyle: "#444", lineWidth: 1 });
    corners.forEach((start, bits) => {
      for (const end of [1, 2, 4].filter((edge) => !(bits & edge)).map((edge) => bits | edge)) {
        pen.setLineDash(bits === far || end === far ? [3, 4] : []);
        pen.stroke(new Path2D(`M${start.x} ${start.y}L${corners[end].x} ${corners[end].y}`));
      }
    });
    pen.setLineDash([]);
  }

  // The atom is painted again, so that it shows through whatever lies before it.
  drawMark(pen) {
    const { x, y } = this.discs[this.marked];
    const radius = Math.max(this.discs[this.marked].radius, 8);
    const circle = (size) => {
      const path = new Path2D();
      path.arc(x, y, size, 0, 2 * Math.PI);
      return path;
    };
    Object.assign(pen, { fillStyle: this.colours[this.marked] }).fill(circle(radius));
    Object.assign(pen, { strokeStyle: "white", lineWidth: 6 }).stroke(circle(radius + 2));
    Object.assign(pen, { strokeStyle: MARK_COLOUR, lineWidth: 3 }).stroke(circle(radius + 2));
    this.drawLetter(pen, this.marked, radius);
  }

  // With the key beside it.
  picture(key) {
    const { width, height } = this.overlay;
    const canvas = Object.assign(document.createElement("canvas"), { width: width + key.width, height });
    const pen = Object.assign(canvas.getContext("2d"), { fillStyle: "white" });
    pen.fillRect(0, 0, canvas.width, height);
    for (const layer of [this.viewer.getCanvas(), this.overlay]) pen.drawImage(layer, 0, 0, width, height);
    pen.drawImage(key, width, 0);
    return canvas.toDataURL();
  }
}
