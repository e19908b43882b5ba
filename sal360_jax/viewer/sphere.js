// Draws a panorama and its map, with the two shaders. Angles are degrees.

/** @typedef {{yaw: number, pitch: number}} Direction */
/** @typedef {{box: number[], eyes: number[]}} Layout */
/** @typedef {ImageBitmap | HTMLVideoElement} Source */

const RADIAN = Math.PI / 180;
const WHOLE_SPHERE = { box: [0, 0, 1, 1], eyes: [1, 1] };
const TEXTURES = ["picture", "map", "heat"];

/** A camera's right, up and forward axes. @param {Direction} direction */
function axesOf({ yaw, pitch }) {
  const [sinYaw, cosYaw] = [Math.sin(yaw * RADIAN), Math.cos(yaw * RADIAN)];
  const [sinPitch, cosPitch] = [Math.sin(pitch * RADIAN), Math.cos(pitch * RADIAN)];
  return [
    [cosYaw, 0, -sinYaw],
    [-sinPitch * sinYaw, cosPitch, -sinPitch * cosYaw],
    [cosPitch * sinYaw, sinPitch, cosPitch * cosYaw],
  ];
}

class Sphere {
  /** @param {WebGL2RenderingContext} gl @param {Settings} settings */
  constructor(gl, settings) {
    this.gl = gl;
    this.program = gl.createProgram();
    this.pictureWidth = 1;
    this.compile(gl.VERTEX_SHADER, settings.vertexShader);
    this.compile(gl.FRAGMENT_SHADER, settings.fragmentShader);
    gl.linkProgram(this.program);
    gl.useProgram(this.program);
    TEXTURES.forEach((name, unit) => {
      gl.activeTexture(gl.TEXTURE0 + unit);
      gl.bindTexture(gl.TEXTURE_2D, gl.createTexture());
      gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_MIN_FILTER, name === "picture" ? gl.LINEAR_MIPMAP_LINEAR : gl.LINEAR);
      gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_WRAP_T, gl.CLAMP_TO_EDGE);
      gl.uniform1i(this.uniform(name), unit);
    });
    gl.texImage2D(gl.TEXTURE_2D, 0, gl.RGBA, 256, 1, 0, gl.RGBA, gl.UNSIGNED_BYTE, new Uint8Array(settings.heat.flat()));
  }

  /** @param {number} kind @param {string} source */
  compile(kind, source) {
    const shader = /** @type {WebGLShader} */ (this.gl.createShader(kind));
    this.gl.shaderSource(shader, source);
    this.gl.compileShader(shader);
    this.gl.attachShader(this.program, shader);
  }

  /** @param {string} name */
  uniform(name) {
    return this.gl.getUniformLocation(this.program, name);
  }

  /** @param {Source} source @param {Layout} layout */
  setPicture(source, layout = WHOLE_SPHERE) {
    const gl = this.gl;
    this.upload("picture", source);
    gl.generateMipmap(gl.TEXTURE_2D);
    gl.uniform4fv(this.uniform("box"), layout.box);
    gl.uniform2fv(this.uniform("eyes"), layout.eyes);
    this.pictureWidth = ("videoWidth" in source ? source.videoWidth : source.width) / layout.eyes[0] / layout.box[2];
  }

  /** @param {string} name @param {Source} source */
  upload(name, source) {
    const gl = this.gl;
    gl.activeTexture(gl.TEXTURE0 + TEXTURES.indexOf(name));
    gl.texImage2D(gl.TEXTURE_2D, 0, gl.RGBA, gl.RGBA, gl.UNSIGNED_BYTE, source);
  }

  /**
   * @param {Direction} direction
   * @param {number} focus The focal length, in the canvas's pixels.
   * @param {number[]} pose By columns.
   * @param {number} opacity
   * @param {number[]} corner The small map's left, bottom, width and height.
   */
  draw(direction, focus, pose, opacity, corner) {
    const gl = this.gl;
    const { width, height } = gl.canvas;
    gl.uniformMatrix3fv(this.uniform("camera"), false, axesOf(direction).flat());
    gl.uniformMatrix3fv(this.uniform("pose"), false, pose);
    gl.uniform2f(this.uniform("reach"), width / 2 / focus, height / 2 / focus);
    gl.uniform1f(this.uniform("opacity"), opacity);
    for (const area of [[0, 0, width, height], corner]) {
      const around = area === corner ? area[2] : 2 * Math.PI * focus;
      gl.uniform1i(this.uniform("isFlat"), Number(area === corner));
      gl.uniform1f(this.uniform("detail"), Math.max(Math.log2(this.pictureWidth / around) - 0.5, 0));
      gl.viewport(area[0], area[1], area[2], area[3]);
      gl.drawArrays(gl.TRIANGLES, 0, 3);
    }
  }
}
