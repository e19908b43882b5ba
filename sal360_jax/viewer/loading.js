// Gets what pages.py wrote. A page that is opened from a disk may neither fetch files nor give them to WebGL,
// but it may run scripts. So pictures and videos come as text in scripts.

/** @typedef {Direction & {share: number}} View */
/** @typedef {{start: number, views: View[]}} Shot */
/** @typedef {Layout & {file: string, parts: number, lead: number, starts: number[], mapsInAPart: number}} Film */
/** @typedef {{picture: string, maps: [string, string][], pose: number[], shots: Shot[], film?: Film}} Scene */
/** @typedef {{name: string, key: string}} Entry */
/** @typedef {{entries: Entry[], folder: string, heat: number[][], vertexShader: string, fragmentShader: string}} Settings */

/** @param {string} id */
function element(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @type {Settings} */
const SETTINGS = JSON.parse(element("viewer-settings").textContent ?? "");

/** What is in the page under this key, or else in the script of that name. @param {string} key @returns {Promise<any>} */
function loadPart(key) {
  if (element(`part-${key}`)) return Promise.resolve(JSON.parse(element(`part-${key}`).textContent ?? ""));
  return new Promise((resolve, reject) => {
    const script = Object.assign(document.createElement("script"), { content: undefined });
    script.src = `${SETTINGS.folder}/${key}.js`;
    script.onload = script.onerror = () => {
      script.remove();
      if (script.content) resolve(script.content);
      else reject(new Error(`${SETTINGS.folder}/${key}.js is missing. Keep that folder beside this page.`));
    };
    document.head.append(script);
  });
}

/** @param {string} base64 */
function blobOf(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  return new Blob([bytes]);
}

/** @param {string} base64 */
function imageOf(base64) {
  return createImageBitmap(blobOf(base64), { colorSpaceConversion: "none" });
}
