// An eye that orbits a target, in the figure's frame: centred, and of radius 1.

const FOCAL = 1 / Math.tan((30 * Math.PI) / 360); // for 30 degrees over the canvas's shorter side
const NEAREST = 1e-5;
const FARTHEST = 200;
const PICK_PIXELS = 10;

const dot = (u, v) => u[0] * v[0] + u[1] * v[1] + u[2] * v[2];
const plus = (u, v, times = 1) => u.map((value, axis) => value + times * v[axis]);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

export class Camera {
  constructor(canvas) {
    this.canvas = canvas;
  }

  /** With `keep`, a camera that the user has moved stays where it is. */
  frame(figure, keep) {
    this.figure = figure;
    if (!(keep && this.moved)) this.reset();
  }

  reset() {
    const { eye, extent } = this.figure;
    const [first, second, top] = this.axes;
    this.target = [0, 0, 0];
    this.azimuth = Math.atan2(eye[second], eye[first]);
    this.elevation = Math.asin(eye[top]);
    this.moved = false;
    // As near as shows each corner of the box.
    const [right, up, back] = this.basis;
    const corners = [...Array(8).keys()].map((n) => extent.map((e, at) => ((n >> at) & 1 ? e : -e)));
    const needs = (corner) =>
      dot(corner, back) + 1.18 * FOCAL * Math.max(dot(corner, right), dot(corner, up));
    this.distance = Math.max(1, ...corners.map(needs));
  }

  get axes() {
    return [1, 2, 0].map((step) => ("xyz".indexOf(this.figure.up) + step) % 3);
  }

  /** Unit vectors: rightwards, upwards and towards the eye. */
  get basis() {
    const [cosA, sinA] = [Math.cos(this.azimuth), Math.sin(this.azimuth)];
    const [cosE, sinE] = [Math.cos(this.elevation), Math.sin(this.elevation)];
    const upright = [
      [-sinA, cosA, 0],
      [-sinE * cosA, -sinE * sinA, cosE],
      [cosE * cosA, cosE * sinA, sinE],
    ];
    return upright.map((vector) => [0, 1, 2].map((axis) => vector[this.axes.indexOf(axis)]));
  }

  /** The CSS pixels that a length of 1 covers at a distance of 1. */
  get pixels() {
    return (FOCAL * Math.min(this.canvas.clientWidth, this.canvas.clientHeight)) / 2;
  }

  orbit(right, down) {
    this.azimuth -= right / 150;
    this.elevation = clamp(this.elevation + down / 150, -Math.PI / 2, Math.PI / 2);
    this.moved = true;
  }

  pan(right, down) {
    this.centre(this.beside(-right, -down));
  }

  centre(point) {
    this.target = point;
    this.moved = true;
  }

  /** Scales the distance, while `fixed` stays where it is on the screen. */
  zoom(factor, fixed = this.target) {
    const distance = clamp(this.distance * factor, NEAREST, FARTHEST);
    this.centre(plus(fixed, plus(this.target, fixed, -1), distance / this.distance));
    this.distance = distance;
  }

  /** The point that is as far as the target, and this many pixels from the canvas's centre. */
  beside(right, down) {
    const [across, up] = this.basis;
    const step = this.distance / this.pixels;
    return plus(plus(this.target, across, right * step), up, -down * step);
  }

  /** The nearest of the accepted `points` that is seen there, if any. */
  pick(points, right, down, accepts) {
    const [across, up, back] = this.basis;
    const [x, y, z] = plus(this.target, back, this.distance);
    const [pixels, offset] = [this.pixels, [0, 0, 0]];
    let [best, nearest] = [null, Infinity];
    for (let at = 0; at < points.length; at += 3) {
      offset[0] = points[at] - x;
      offset[1] = points[at + 1] - y;
      offset[2] = points[at + 2] - z;
      const depth = -dot(offset, back);
      if (depth <= 0 || depth >= nearest) continue;
      if (Math.abs((dot(offset, across) * pixels) / depth - right) > PICK_PIXELS) continue;
      if (Math.abs((dot(offset, up) * pixels) / depth + down) > PICK_PIXELS) continue;
      if (accepts(at / 3)) [best, nearest] = [at, depth];
    }
    return best === null ? null : [...points.subarray(best, best + 3)];
  }
}
