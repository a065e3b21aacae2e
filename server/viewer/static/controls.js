// Moves the camera by mouse, touch and keyboard.

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const ZOOMS = { "+": 0.8, "=": 0.8, "-": 1.25 };
const KEY_PIXELS = 24;

/** `pointUnder(right, down)` takes pixels from the canvas's centre, and may give null. */
export function steer(canvas, camera, pointUnder, onMove) {
  const pointers = new Map();
  let zoomingAt = null;
  const place = (event) => [
    event.offsetX - canvas.clientWidth / 2,
    event.offsetY - canvas.clientHeight / 2,
  ];

  canvas.oncontextmenu = (event) => event.preventDefault();
  canvas.onpointerdown = (event) => {
    canvas.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, place(event));
  };
  canvas.onlostpointercapture = (event) => pointers.delete(event.pointerId);
  canvas.onpointermove = (event) => {
    zoomingAt = null;
    const [before, now] = [pointers.get(event.pointerId), place(event)];
    if (!before) return;
    const moved = [now[0] - before[0], now[1] - before[1]];
    const other = [...pointers.values()].find((each) => each !== before);
    pointers.set(event.pointerId, now);
    if (other) {
      const apart = ([x, y]) => Math.max(Math.hypot(x - other[0], y - other[1]), 1);
      camera.pan(moved[0] / 2, moved[1] / 2);
      camera.zoom(apart(before) / apart(now));
    } else if (event.shiftKey || event.buttons > 1) camera.pan(...moved);
    else camera.orbit(...moved);
    onMove();
  };

  const onWheel = (event) => {
    event.preventDefault();
    // Picking looks at every point, so it is done once for each place of the mouse.
    zoomingAt ??= pointUnder(...place(event)) ?? camera.beside(...place(event));
    const pixels = event.deltaY * (event.deltaMode ? 30 : 1);
    camera.zoom(Math.exp(pixels / (event.ctrlKey ? 100 : 600)), zoomingAt); // A pinch has ctrlKey.
    onMove();
  };
  canvas.addEventListener("wheel", onWheel, { passive: false });
  canvas.onpointerleave = () => (zoomingAt = null);

  canvas.ondblclick = (event) => {
    camera.centre(pointUnder(...place(event)) ?? camera.beside(...place(event)));
    onMove();
  };

  canvas.onkeydown = (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const step = ARROWS[event.key]?.map((sign) => sign * KEY_PIXELS);
    if (step && event.shiftKey) camera.pan(...step);
    else if (step) camera.orbit(...step);
    else if (ZOOMS[event.key]) camera.zoom(ZOOMS[event.key]);
    else if (event.key === "Home") camera.reset();
    else return;
    zoomingAt = null;
    event.preventDefault();
    onMove();
  };
}
