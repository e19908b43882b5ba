// The dialog: which picture is open, where one looks, and the address that says so.

const NARROWEST = 15;
const WIDEST = 130; // Degrees, along the longer side.
const NO_WEBGL = "This browser has no WebGL 2, so it cannot show the sphere. Turn on its hardware acceleration.";
const FLIGHT = 600; // Milliseconds.

/** @param {number} value @param {number} low @param {number} high */
function clamp(value, low, high) {
  return Math.min(Math.max(value, low), high);
}

/** From −180 to 180. @param {number} angle */
function wrapped(angle) {
  return angle - 360 * Math.round(angle / 360);
}

/** @param {string} text @param {string} title @param {() => void} act */
function button(text, title, act) {
  return Object.assign(document.createElement("button"), { textContent: text, title, onclick: act });
}

/** @param {Scene} scene @param {number} time */
function shotAt(scene, time) {
  return scene.shots.findLast((shot) => shot.start <= time + 0.001);
}

class Viewer {
  constructor() {
    this.dialog = /** @type {HTMLDialogElement} */ (element("viewer"));
    this.canvas = /** @type {HTMLCanvasElement} */ (element("sphere"));
    this.opacity = /** @type {HTMLInputElement} */ (element("opacity"));
    this.choice = /** @type {HTMLSelectElement} */ (element("choice"));
    this.view = { yaw: 0, pitch: 0, fov: 90 };
    this.index = -1;
    this.cameFromPage = false;
    this.openings = this.flight = this.request = this.timer = 0;
    /** @type {Scene | undefined} */
    this.scene = undefined;
    /** @type {Shot | undefined} */
    this.shot = undefined;
    /** @type {Player | undefined} */
    this.player = undefined;
    /** @type {Sphere | undefined} */
    this.sphere = undefined;
    const colours = SETTINGS.heat.map(([red, green, blue, alpha]) => `rgb(${red} ${green} ${blue} / ${alpha / 255})`);
    element("legend").style.background = `linear-gradient(to right, ${colours}), grey`;
    this.listen();
    this.followAddress();
  }

  listen() {
    const drag = (/** @type {number} */ right, /** @type {number} */ down) =>
      this.turn(-right / this.focus / RADIAN, down / this.focus / RADIAN);
    watchGestures(this.canvas, drag, (factor) => this.magnify(factor));
    element("flat").onclick = ({ offsetX, offsetY }) => {
      const { clientWidth, clientHeight } = element("flat");
      this.flyTo({ yaw: (offsetX / clientWidth - 0.5) * 360, pitch: (0.5 - offsetY / clientHeight) * 180 });
    };
    element("close").onclick = () => this.leave();
    element("previous").onclick = () => this.step(-1);
    element("next").onclick = () => this.step(1);
    element("angles").onclick = () => this.copy(element("angles").textContent ?? "");
    element("link").onclick = () => this.copy(new URL(this.address(), location.href).href);
    this.opacity.oninput = () => this.redraw();
    this.choice.onchange = () => this.switchMap();
    this.dialog.onclose = () => this.dialog.open || this.index < 0 || this.leave();
    for (const opener of document.querySelectorAll("button.opens")) {
      opener.addEventListener("click", () => (location.hash = opener.getAttribute("value") ?? ""));
    }
    addEventListener("keydown", (event) => this.onKey(event));
    addEventListener("hashchange", ({ oldURL }) => {
      this.cameFromPage = !new URL(oldURL).hash;
      this.followAddress();
    });
    new ResizeObserver(() => this.redraw()).observe(this.canvas);
    this.canvas.addEventListener("webglcontextlost", (event) => event.preventDefault());
    this.canvas.addEventListener("webglcontextrestored", () => {
      this.sphere = undefined;
      this.followAddress();
    });
  }

  /** @param {KeyboardEvent} event */
  onKey(event) {
    const isControl = event.target instanceof HTMLInputElement || event.target instanceof HTMLSelectElement;
    if (!this.dialog.open || event.ctrlKey || event.metaKey || event.altKey) return;
    const angle = this.view.fov / 18;
    const best = this.shot?.views[Number(event.key) - 1];
    /** @type {Record<string, (() => void) | false | undefined>} */
    const actions = {
      [event.key]: best && (() => this.flyTo(best)),
      ArrowLeft: !isControl && (() => this.turn(-angle, 0)),
      ArrowRight: !isControl && (() => this.turn(angle, 0)),
      ArrowUp: !isControl && (() => this.turn(0, angle)),
      ArrowDown: !isControl && (() => this.turn(0, -angle)),
      "+": () => this.magnify(1.2),
      "=": () => this.magnify(1.2),
      "-": () => this.magnify(1 / 1.2),
      PageUp: () => this.step(-1),
      PageDown: () => this.step(1),
      " ": (event.target === this.canvas || event.target === element("time")) && (() => this.player?.toggle()),
      m: () => {
        this.choice.selectedIndex = (this.choice.selectedIndex + 1) % this.choice.length;
        this.switchMap();
      },
    };
    const action = actions[event.key] ?? actions[event.key.toLowerCase()];
    if (action) {
      event.preventDefault();
      action();
    }
  }

  followAddress() {
    const fields = new URLSearchParams(location.hash.slice(1));
    const index = SETTINGS.entries.findIndex((entry) => entry.name === fields.get("picture"));
    if (index >= 0) this.open(index, fields);
    else this.close();
  }

  address() {
    const { yaw, pitch, fov } = this.view;
    const fields = new URLSearchParams({ picture: SETTINGS.entries[this.index].name });
    const time = this.player && { time: this.player.time };
    for (const [name, value] of Object.entries({ yaw, pitch, fov, opacity: this.opacity.valueAsNumber, ...time })) {
      fields.set(name, String(Number(value.toFixed(2))));
    }
    if (this.choice.length > 1) fields.set("map", this.choice.value);
    return `#${fields}`;
  }

  /** @param {number} index @param {URLSearchParams} fields */
  async open(index, fields) {
    const number = (/** @type {string} */ name, /** @type {number} */ otherwise) =>
      Number.isFinite(parseFloat(fields.get(name) ?? "")) ? parseFloat(fields.get(name) ?? "") : otherwise;
    const entry = SETTINGS.entries[index];
    const chosen = fields.get("map") ?? this.choice.value;
    this.clear();
    const opening = this.openings;
    this.index = index;
    element("name").textContent = element("name").title = entry.name;
    element("count").textContent = `${index + 1} / ${SETTINGS.entries.length}`;
    if (!this.dialog.open) this.dialog.showModal();
    const gl = this.canvas.getContext("webgl2", { antialias: false, depth: false });
    if (!gl) return this.say(NO_WEBGL);
    this.sphere ??= new Sphere(gl, SETTINGS);
    this.say("Loading…");
    try {
      /** @type {Scene} */
      const scene = await loadPart(entry.key);
      const picture = await imageOf(scene.picture);
      if (opening === this.openings) this.sphere.setPicture(picture);
      picture.close();
      if (opening !== this.openings) return;
      this.choice.replaceChildren(...scene.maps.map(([name]) => new Option(name, name, false, name === chosen)));
      this.choice.hidden = scene.maps.length < 2;
      this.opacity.valueAsNumber = number("opacity", this.opacity.valueAsNumber);
      const time = Math.max(number("time", 0), 0);
      const best = shotAt(scene, time)?.views[0] ?? { yaw: 0, pitch: 0 };
      this.look({ yaw: number("yaw", best.yaw), pitch: number("pitch", best.pitch), fov: number("fov", this.view.fov) });
      await this.showMap(scene);
      if (opening !== this.openings) return;
      this.scene = scene;
      this.say("");
      this.dialog.classList.add("ready");
      this.canvas.focus();
      this.player = scene.film && new Player(entry.key, scene.film, time, this.sphere, () => this.redraw(), this.say);
      element("player").hidden = !this.player;
      this.redraw();
      await this.player?.start();
    } catch (error) {
      if (opening === this.openings) this.say(error instanceof Error ? error.message : String(error));
    }
  }

  switchMap() {
    this.opacity.valueAsNumber ||= Number(this.opacity.defaultValue);
    this.showMap();
  }

  async showMap(scene = this.scene) {
    if (!scene || this.player) return;
    const [opening, chosen] = [this.openings, this.choice.selectedIndex];
    const image = await imageOf(scene.maps[chosen][1]);
    if (opening === this.openings && chosen === this.choice.selectedIndex) this.sphere?.upload("map", image);
    image.close();
    this.redraw();
  }

  /** Work that is under way for the last picture sees that `openings` has changed, and stops. */
  clear() {
    this.openings++;
    clearTimeout(this.timer);
    this.player?.close();
    this.scene = this.shot = this.player = undefined;
    this.dialog.classList.remove("ready");
  }

  close() {
    this.clear();
    this.index = -1;
    this.dialog.close();
  }

  leave() {
    if (this.cameFromPage) history.back();
    else history.replaceState(null, "", location.href.split("#")[0]);
    this.cameFromPage = false;
    this.close();
  }

  /** @param {number} count */
  step(count) {
    const entry = /** @type {Entry} */ (SETTINGS.entries.at((this.index + count) % SETTINGS.entries.length));
    history.replaceState(null, "", `#${new URLSearchParams({ picture: entry.name })}`);
    this.followAddress();
  }

  /** @param {string} text */
  say(text) {
    element("message").textContent = text;
  }

  /** @param {string} text */
  async copy(text) {
    try {
      await navigator.clipboard.writeText(text);
      if (element("message").textContent) return;
      this.say("Copied");
      setTimeout(() => element("message").textContent === "Copied" && this.say(""), 1200);
    } catch {
      prompt("Copy this:", text);
    }
  }

  /** The focal length, in the page's pixels. */
  get focus() {
    return Math.max(this.canvas.clientWidth, this.canvas.clientHeight) / 2 / Math.tan((this.view.fov * RADIAN) / 2);
  }

  /** @param {Partial<Direction & {fov: number}>} change */
  look(change) {
    const { yaw, pitch, fov } = { ...this.view, ...change };
    cancelAnimationFrame(this.flight);
    this.view = { yaw: wrapped(yaw), pitch: clamp(pitch, -90, 90), fov: clamp(fov, NARROWEST, WIDEST) };
    this.redraw();
  }

  /** @param {number} right @param {number} up */
  turn(right, up) {
    this.look({ yaw: this.view.yaw + right, pitch: this.view.pitch + up });
  }

  /** @param {number} factor */
  magnify(factor) {
    this.look({ fov: (2 * Math.atan(Math.tan((this.view.fov * RADIAN) / 2) / factor)) / RADIAN });
  }

  /** @param {Direction} goal */
  flyTo(goal) {
    const [{ yaw, pitch }, start] = [this.view, performance.now()];
    const fly = () => {
      const isCalm = matchMedia("(prefers-reduced-motion: reduce)").matches;
      const time = isCalm ? 1 : Math.min((performance.now() - start) / FLIGHT, 1);
      const share = time * time * (3 - 2 * time);
      this.look({ yaw: yaw + share * wrapped(goal.yaw - yaw), pitch: pitch + share * (goal.pitch - pitch) });
      if (time < 1) this.flight = requestAnimationFrame(fly);
    };
    fly();
    this.canvas.focus();
  }

  redraw() {
    cancelAnimationFrame(this.request);
    this.request = requestAnimationFrame(() => this.draw());
  }

  draw() {
    const { canvas, scene, view } = this;
    if (!scene) return;
    const scale = Math.min(devicePixelRatio, 2);
    const [width, height] = [canvas.clientWidth, canvas.clientHeight].map((size) => Math.round(size * scale));
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    const [whole, flat] = [canvas, element("flat")].map((each) => each.getBoundingClientRect());
    const corner = [flat.left - whole.left, whole.bottom - flat.bottom, flat.width, flat.height];
    const opacity = this.opacity.valueAsNumber / 100;
    this.sphere?.draw(view, this.focus * scale, scene.pose, opacity, corner.map((size) => Math.round(size * scale)));
    const [yaw, pitch] = [view.yaw, view.pitch].map((angle) => Number(angle.toFixed(1)));
    element("angles").textContent = `yaw ${yaw}, pitch ${pitch}`;
    this.markViews(shotAt(scene, this.player?.time ?? 0));
    clearTimeout(this.timer); // Browsers limit how often the address may change.
    this.timer = setTimeout(() => history.replaceState(null, "", this.address()), 300);
  }

  /** @param {Shot | undefined} shot */
  markViews(shot) {
    const views = shot?.views ?? [];
    if (shot !== this.shot) {
      this.shot = shot;
      for (const id of ["marks", "views"]) {
        const title = (/** @type {View} */ view) => `This view holds ${Math.round(100 * view.share)}% of the attention`;
        element(id).replaceChildren(...views.map((view, rank) => button(`${rank + 1}`, title(view), () => this.flyTo(view))));
      }
    }
    views.forEach((view, rank) => {
      const ray = axesOf(view)[2];
      const [x, y, z] = axesOf(this.view).map((axis) => axis.reduce((sum, part, index) => sum + part * ray[index], 0));
      const mark = /** @type {HTMLElement} */ (element("marks").children[rank]);
      mark.tabIndex = -1; // The bar has the same buttons.
      mark.hidden = z < 0.1;
      mark.style.translate = `${(this.focus * x) / z}px ${(-this.focus * y) / z}px`;
    });
  }
}

new Viewer();
