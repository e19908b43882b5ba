// Dragging, pinching and the wheel.

/**
 * @param {HTMLElement} surface
 * @param {(right: number, down: number) => void} drag In pixels.
 * @param {(factor: number) => void} magnify
 */
function watchGestures(surface, drag, magnify) {
  /** @type {Map<number, PointerEvent>} */
  const pointers = new Map();
  surface.onpointerdown = (event) => {
    if (event.button) return;
    surface.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, event);
  };
  surface.onpointerup = surface.onpointercancel = (event) => pointers.delete(event.pointerId);
  surface.onpointermove = (event) => {
    const last = pointers.get(event.pointerId);
    if (!last) return;
    pointers.set(event.pointerId, event);
    drag((event.clientX - last.clientX) / pointers.size, (event.clientY - last.clientY) / pointers.size);
    const other = [...pointers.values()].find((each) => each !== event);
    if (other) {
      const [before, now] = [last, event].map((at) => Math.hypot(at.clientX - other.clientX, at.clientY - other.clientY));
      magnify((now + 1) / (before + 1));
    }
  };
  const onWheel = (/** @type {WheelEvent} */ event) => {
    event.preventDefault();
    magnify(Math.exp((-event.deltaY * (event.deltaMode ? 30 : 1)) / 600));
  };
  surface.addEventListener("wheel", onWheel, { passive: false });
}
