// Plays a video, and finds the map of each moment.

class Player {
  /**
   * @param {string} key @param {Film} film @param {number} time @param {Sphere} sphere
   * @param {() => void} redraw @param {(text: string) => void} say
   */
  constructor(key, film, time, sphere, redraw, say) {
    this.key = key;
    this.film = film;
    this.sphere = sphere;
    this.redraw = redraw;
    this.say = say;
    this.isClosed = false;
    this.mapNumber = 0;
    this.time = time; // Seconds from the first frame.
    this.origin = 0; // Where that is on the browser's clock.
    /** @type {Map<number, Promise<string[]>>} */
    this.mapParts = new Map();
    this.video = Object.assign(document.createElement("video"), { playsInline: true, preload: "auto" });
    this.slider = /** @type {HTMLInputElement} */ (element("time"));
    this.slider.oninput = () => (this.video.currentTime = this.origin + this.slider.valueAsNumber);
    element("play").onclick = () => this.toggle();
    this.video.onplay = this.video.onpause = () => this.follow();
    this.video.onloadeddata = () => {
      this.origin = this.video.currentTime + film.lead;
      this.video.currentTime = this.origin + this.time;
      element("play").hidden = this.slider.hidden = false;
    };
    this.video.onseeked = () => this.showFrame();
    this.video.onerror = () => this.refuse();
    element("play").textContent = "Play";
    element("play").hidden = this.slider.hidden = true;
    element("clock").textContent = "";
  }

  async start() {
    const picker = /** @type {HTMLInputElement} */ (element("file"));
    picker.hidden = this.film.parts > 0;
    picker.value = "";
    picker.onchange = () => picker.files?.length && this.use(picker.files[0]);
    if (!this.film.parts) return this.say(`${this.film.file} is too large to copy into this page. Choose it below.`);
    const parts = [];
    for (let number = 0; number < this.film.parts && !this.isClosed; number++) {
      this.say(`Loading the video: ${Math.round((100 * number) / this.film.parts)}%`);
      parts.push(blobOf(await loadPart(`${this.key}.video${number}`)));
    }
    if (!this.isClosed) this.use(new Blob(parts));
  }

  /** @param {Blob} file */
  use(file) {
    this.say("");
    URL.revokeObjectURL(this.video.src);
    this.video.src = URL.createObjectURL(file);
  }

  refuse() {
    if (!this.isClosed) this.say(`This browser cannot play ${this.film.file}, so this is its first frame.`);
  }

  toggle() {
    if (this.video.paused) this.video.play().catch(() => {});
    else this.video.pause();
  }

  follow() {
    if (this.isClosed) return;
    element("play").textContent = this.video.paused ? "Play" : "Pause";
    this.showFrame();
    cancelAnimationFrame(this.request ?? 0);
    /** @type {number | undefined} */
    this.request = this.video.paused ? undefined : requestAnimationFrame(() => this.follow());
  }

  showFrame() {
    const { currentTime, duration, readyState, videoWidth } = this.video;
    if (this.isClosed || readyState < HTMLMediaElement.HAVE_CURRENT_DATA) return;
    if (!videoWidth) return this.refuse(); // It plays the sound alone.
    this.sphere.setPicture(this.video, this.film);
    this.time = Math.max(currentTime - this.origin, 0);
    this.slider.max = String(Number.isFinite(duration) ? duration - this.origin : this.film.starts.at(-1));
    this.slider.valueAsNumber = this.time;
    element("clock").textContent = `${this.time.toFixed(1)} s`;
    const number = this.film.starts.findLastIndex((start) => start <= this.time + 0.001);
    this.showMap(number).catch((error) => this.say(error.message));
    this.redraw();
  }

  /** @param {number} number */
  async showMap(number) {
    if (number === this.mapNumber) return;
    this.mapNumber = number;
    const part = Math.floor(number / this.film.mapsInAPart);
    const maps = this.mapParts.get(part) ?? loadPart(`${this.key}.maps${part}`);
    this.mapParts = new Map([[part, maps]]);
    const image = await imageOf((await maps)[number % this.film.mapsInAPart]);
    if (number === this.mapNumber && !this.isClosed) this.sphere.upload("map", image);
    image.close();
    this.redraw();
  }

  close() {
    this.isClosed = true;
    this.video.pause();
    URL.revokeObjectURL(this.video.src);
    this.video.removeAttribute("src");
    this.video.load();
  }
}
