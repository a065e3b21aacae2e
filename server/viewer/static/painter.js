// Draws a view into a picture off the screen, in as many parts as it is asked to.

import { Program, emptyTexture, table } from "./gl.js";
import { MODES, POINTS, RAMP, SHADING, TRIANGLES } from "./shaders.js";

const COLOR_TABLE = ["RGBA8", "RGBA", "UNSIGNED_BYTE", 4];
const TABLES = {
  points: [Float32Array, "RGB32F", "RGB", "FLOAT", 3],
  triangles: [Int32Array, "RGB32I", "RGB_INTEGER", "INT", 3],
  colors: [Uint8Array, "RGB8", "RGB", "UNSIGNED_BYTE", 3],
  labels: [Int32Array, "R32I", "RED_INTEGER", "INT", 1],
  confidence: [Float32Array, "R32F", "RED", "FLOAT", 1],
};
const SPACING_PROBES = 20_000;

function colorBytes(colors) {
  const channels = (color) => [1, 3, 5].map((at) => parseInt(color.slice(at, at + 2), 16));
  return Uint8Array.from(colors.flatMap((color) => [...channels(color), 255]));
}

/** The area of a cloud's surface, from the cells that a sample of it falls in. */
function surfaceArea(points) {
  const rows = points.length / 3;
  const probes = Math.min(rows, SPACING_PROBES);
  const cell = 5 / Math.sqrt(probes);
  const cells = new Set();
  for (let probe = 0; probe < probes; probe++) {
    const at = 3 * Math.floor((probe * rows) / probes);
    const index = (axis) => Math.round(points[at + axis] / cell);
    cells.add(index(0) + 1024 * (index(1) + 1024 * index(2)));
  }
  return cells.size * cell ** 2;
}

export class Painter {
  constructor(gl) {
    this.gl = gl;
    [this.points, this.triangles, this.shading] = [POINTS, TRIANGLES, SHADING].map(
      (sources) => new Program(gl, ...sources),
    );
    this.textures = { ramp: table(gl, colorBytes(RAMP), COLOR_TABLE) };
    this.framebuffer = gl.createFramebuffer();
  }

  #replace(name, texture) {
    this.gl.deleteTexture(this.textures[name] ?? null);
    this.textures[name] = texture;
  }

  load(view) {
    for (const [name, [Values, ...format]] of Object.entries(TABLES)) {
      // Every sampler needs a texture of its own type, used or not.
      this.#replace(name, table(this.gl, view[name] ?? new Values(format[3]), format));
    }
    this.view = view;
    this.isMesh = Boolean(view.triangles);
    this.elements = (view.triangles ?? view.points).length / 3;
    this.area = surfaceArea(view.points);
  }

  /** Starts an empty picture. */
  begin(camera, look) {
    const { gl } = this;
    const { clientWidth, clientHeight } = gl.canvas;
    const ratio = this.isMesh ? 2 : Math.min(devicePixelRatio, 2); // Edges need the smoothing.
    const size = (side) => Math.max(Math.round(ratio * side), 1);
    gl.bindFramebuffer(gl.FRAMEBUFFER, this.framebuffer);
    this.#resize(size(clientWidth), size(clientHeight));
    gl.clear(gl.COLOR_BUFFER_BIT | gl.DEPTH_BUFFER_BIT);

    const palette = colorBytes(look.palette);
    for (const id of look.hidden) palette[4 * (id + 1) + 3] = 0;
    this.#replace("palette", table(gl, palette, COLOR_TABLE));
    this.pointSize = look.pointSize;
    this.values = {
      ...this.textures,
      mode: MODES.indexOf(look.mode),
      blends: look.mode !== "label",
      isLabelled: Boolean(this.view.labels),
      isMesh: this.isMesh,
      byFace: this.view.figure.on === "faces",
      target: camera.target,
      basis: camera.basis,
      away: camera.distance,
      lens: [clientWidth, clientHeight].map((side) => (2 * camera.pixels) / side),
      pixels: ratio * camera.pixels,
      ratio,
      reach: 1.5 * ratio,
      strength: this.isMesh ? 0.3 : this.elements > SPACING_PROBES ? 0.8 : 0.4,
    };
  }

  #resize(width, height) {
    const { gl } = this;
    if (this.textures.picture && gl.canvas.width === width && gl.canvas.height === height) return;
    Object.assign(gl.canvas, { width, height });
    gl.viewport(0, 0, width, height);
    for (const [name, storage, attachment] of [
      ["picture", "RGBA8", gl.COLOR_ATTACHMENT0],
      ["depths", "DEPTH_COMPONENT24", gl.DEPTH_ATTACHMENT],
    ]) {
      this.#replace(name, emptyTexture(gl, storage, width, height));
      gl.framebufferTexture2D(gl.FRAMEBUFFER, attachment, gl.TEXTURE_2D, this.textures[name], 0);
    }
  }

  /** Adds these points or triangles. */
  drawPart(first, count) {
    if (!this.isMesh) return this.#drawPoints(first, count, 1);
    this.gl.enable(this.gl.DEPTH_TEST);
    this.triangles.use(this.values);
    this.gl.drawArrays(this.gl.TRIANGLES, 3 * first, 3 * count);
  }

  /** Adds at most this many larger points, which stand for the whole. */
  drawSketch(most) {
    const stride = Math.ceil(this.elements / most);
    this.#drawPoints(0, Math.floor(this.elements / stride), stride);
  }

  #drawPoints(first, count, stride) {
    const spacing = Math.sqrt((this.area * stride) / this.elements);
    const fill = this.elements > SPACING_PROBES ? 2 : 0.75; // A few look best as separate balls.
    const diameter = Math.min(fill * spacing, 0.04) * this.pointSize * this.values.pixels;
    this.gl.enable(this.gl.DEPTH_TEST);
    this.points.use({ ...this.values, stride, diameter });
    this.gl.drawArrays(this.gl.POINTS, first, count);
  }

  /** Puts the picture on the canvas, which has kept the last one until now. */
  present() {
    const { gl } = this;
    gl.bindFramebuffer(gl.FRAMEBUFFER, null);
    gl.disable(gl.DEPTH_TEST);
    this.shading.use(this.values);
    gl.drawArrays(gl.TRIANGLES, 0, 3);
  }
}
