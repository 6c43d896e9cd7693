"use strict";
// Where the structure is seen from, without perspective. At a zoom of 1 all of it fits, however it is turned.

function turnAbout(x, y, z, angle) {
  const sine = Math.sin(angle / 2) / Math.hypot(x, y, z);
  return new $3Dmol.Quaternion(x * sine, y * sine, z * sine, Math.cos(angle / 2));
}

// A cell is seen with z upwards, a little from above and from the side.
const upright = () => turnAbout(1, 0, 0, -1.25).multiply(turnAbout(0, 0, 1, -0.4));

const REGION_MARGIN = 2; // times a region's radius, that the view takes in

function sphereAround(balls) {
  const extreme = (k, pick) => balls.reduce((most, ball) => pick(most, ball[k]), balls[0][k]);
  const [a, b, c] = [0, 1, 2].map((k) => (extreme(k, Math.min) + extreme(k, Math.max)) / 2);
  return { centre: [a, b, c], reach: balls.reduce((most, [x, y, z, radius]) => Math.max(most, Math.hypot(x - a, y - b, z - c) + radius), 1) };
}

class Camera {
  constructor(element) {
    Object.assign(this, { element, reach: 0, centre: [0, 0, 0] });
    this.reset();
  }

  reset() {
    Object.assign(this, { turn: upright(), zoom: 1, shift: [0, 0], isMoved: false });
  }

  // Balls are [x, y, z, radius]. The scale is kept while they fit well, or a film would throb.
  // A `region` that is a small part of them fills the view, and zooming out then shows the rest.
  frame(balls, region) {
    const [whole, part] = [sphereAround(balls), region && sphereAround(region)];
    const isClose = part && REGION_MARGIN * part.reach < whole.reach;
    const { centre, reach } = isClose ? { centre: part.centre, reach: REGION_MARGIN * part.reach } : whole;
    if (reach > this.reach || reach < 0.75 * this.reach) this.reach = 1.05 * reach;
    Object.assign(this, { centre, depth: isClose ? 2 * whole.reach : this.reach, leastZoom: isClose ? reach / whole.reach / 2 : 1 });
    this.zoom = Math.max(this.zoom, this.leastZoom);
  }

  // In pixels to the Å.
  get scale() {
    return (this.zoom * (Math.min(this.element.clientWidth, this.element.clientHeight) / 2 - 6)) / this.reach;
  }

  // Discs in pixels, with their depth in Å towards the eye.
  project(balls) {
    const { scale, centre, shift, element } = this;
    const turn = this.turn.clone().conjugate(); // 3Dmol turns a vector the other way than a model.
    const [left, top] = [element.clientWidth / 2, element.clientHeight / 2];
    return balls.map(([x, y, z, radius]) => {
      const seen = new $3Dmol.Vector3(x - centre[0], y - centre[1], z - centre[2]).applyQuaternion(turn);
      return { x: left + scale * (seen.x + shift[0]), y: top - scale * (seen.y + shift[1]), depth: seen.z, radius: scale * radius };
    });
  }

  turnBy(right, down) {
    if (right || down) this.turn = turnAbout(down, right, 0, Math.hypot(right, down) / 100).multiply(this.turn);
    this.isMoved = true;
  }

  moveBy(right, down) {
    this.shift = [this.shift[0] + right / this.scale, this.shift[1] - down / this.scale];
    this.isMoved = true;
  }

  // The point at `fixed`, in pixels, stays where it is. Zooming out ends where everything fits.
  zoomBy(factor, fixed) {
    const zoom = Math.min(Math.max(this.zoom * factor, this.leastZoom), this.reach);
    const [right, up] = [fixed.x - this.element.clientWidth / 2, this.element.clientHeight / 2 - fixed.y];
    const change = (this.zoom / zoom - 1) / this.scale;
    this.shift = zoom === this.leastZoom ? [0, 0] : [this.shift[0] + right * change, this.shift[1] + up * change];
    Object.assign(this, { zoom, isMoved: true });
  }

  // Of many views, the one in which atoms hide least of each other, and above all of the marked one.
  face(balls, marked) {
    let [best, least] = [this.turn, Infinity];
    for (let i = 0; i < 120; i++) {
      this.turn = turnAbout(1, 0, 0, Math.acos(1 - (i + 0.5) / 60)).multiply(turnAbout(0, 0, 1, 2.4 * i));
      const discs = this.project(balls);
      let hidden = 0;
      discs.forEach((back, index) => {
        for (const front of discs.filter((disc) => disc.depth > back.depth)) {
          const overlap = 1.5 - Math.hypot(front.x - back.x, front.y - back.y) / (front.radius + back.radius);
          hidden += Math.max(overlap, 0) ** 2 * (index === marked ? discs.length : 1);
        }
      });
      if (hidden < least) [best, least] = [this.turn, hidden];
    }
    this.turn = best;
  }

  // Atoms nearer than the depth `nearest` are cut away.
  aim(viewer, nearest) {
    // 3Dmol's eye is at z = 150, and sees tan 20° of its distance to either side.
    const distance = this.element.clientWidth / 2 / this.scale / Math.tan(Math.PI / 9);
    const { x, y, z, w } = this.turn;
    viewer.setSlab(-Math.min(nearest, this.depth), 2 * this.depth);
    viewer.setView([...this.centre.map((value) => -value), 150 - distance, x, y, z, w, ...this.shift]);
  }
}
