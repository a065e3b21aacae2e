// Decides when to draw, and how much: nothing while nothing changes, and never so much at once
// that the device falls behind the mouse. A large figure is sketched while it moves, and drawn
// whole, in parts that a new move can interrupt, once it rests.

import { Painter } from "./painter.js";

const FRAME_MS = 33;
const REST_MS = 120;
const FEWEST = 20_000; // points or triangles a frame
const AT_FIRST = 200_000;

const nextFrame = () => new Promise(requestAnimationFrame);

export class Frames {
  #budget = AT_FIRST;
  #changed = false;
  #running = false;

  /** Gives null where there is no WebGL2. */
  static start(canvas, camera, look) {
    const gl = canvas.getContext("webgl2", { antialias: false, depth: false });
    return gl && new Frames(gl, camera, look);
  }

  constructor(gl, camera, look) {
    Object.assign(this, { gl, camera, look, painter: null, view: null });
    new ResizeObserver(() => this.redraw()).observe(gl.canvas);
    gl.canvas.addEventListener("webglcontextlost", (event) => event.preventDefault());
    gl.canvas.addEventListener("webglcontextrestored", () => {
      this.painter = null;
      this.redraw();
    });
  }

  show(view) {
    this.view = view;
    this.redraw();
  }

  async redraw() {
    this.#changed = true;
    if (this.#running) return;
    this.#running = true;
    this.gl.canvas.ariaBusy = true;
    try {
      while (this.#changed) {
        await nextFrame();
        this.#changed = false;
        if (this.view && !this.gl.isContextLost()) await this.#draw();
      }
    } finally {
      this.#running = false;
      this.gl.canvas.ariaBusy = false;
    }
  }

  async #draw() {
    const painter = (this.painter ??= new Painter(this.gl));
    if (painter.view !== this.view) painter.load(this.view);
    if (painter.elements > this.#budget) {
      painter.begin(this.camera, this.look);
      painter.drawSketch(this.#budget);
      painter.present();
      await this.#settle(this.#budget);
      const rested = performance.now() + REST_MS;
      while (!this.#changed && performance.now() < rested) await nextFrame();
      if (this.#changed) return;
    }
    painter.begin(this.camera, this.look);
    for (let first = 0; !this.#changed && first < painter.elements; ) {
      const count = Math.min(this.#budget, painter.elements - first);
      painter.drawPart(first, count);
      first += count;
      if (first === painter.elements) painter.present();
      await this.#settle(count);
    }
  }

  /** Waits for the device to finish, and learns from the time what it can do in a frame. */
  async #settle(drawn) {
    const { gl } = this;
    const started = performance.now();
    const fence = gl.fenceSync(gl.SYNC_GPU_COMMANDS_COMPLETE, 0);
    gl.flush();
    // Not by frames, or a slow screen would pass for a slow device.
    do await new Promise((resolve) => setTimeout(resolve, 2));
    while (fence && gl.clientWaitSync(fence, 0, 0) === gl.TIMEOUT_EXPIRED);
    gl.deleteSync(fence);
    const room = Math.min(FRAME_MS / (performance.now() - started), 2);
    const limit = room < 1 ? Math.min : Math.max;
    this.#budget = Math.max(Math.round(limit(this.#budget, drawn * room)), FEWEST);
  }
}
