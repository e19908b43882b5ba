#version 300 es
// Looks a ray up in a panorama and its map. Directions have x to the right, y up and z ahead.
precision highp float;

uniform sampler2D picture, map, heat;
uniform mat3 camera;   // From the camera to the level world.
uniform mat3 pose;     // From the level world to the picture's own sphere.
uniform vec4 box;      // The left, top, width and height of the part of that sphere which the picture shows.
uniform vec2 eyes;     // Its columns and rows of stereo views.
uniform vec2 reach;    // The tangents of half the field of view.
uniform float opacity, detail;
uniform bool isFlat;   // The small map: all of the world, with the view lit.
in vec2 place;         // From -1 to 1.
out vec4 colour;

const float PI = 3.14159265;

void main() {
  vec2 angles = place * vec2(PI, PI / 2.0);
  vec3 around = vec3(cos(angles.y) * sin(angles.x), sin(angles.y), cos(angles.y) * cos(angles.x));
  vec3 ray = pose * (isFlat ? around : camera * vec3(place * reach, 1.0));
  vec2 point = 0.5 + vec2(atan(ray.x, ray.z) / 2.0, -atan(ray.y, length(ray.xz))) / PI;

  vec2 within = vec2(fract(point.x - box.x), point.y - box.y) / box.zw;
  bool isShown = within == clamp(within, 0.0, 1.0);
  vec3 shown = isShown ? textureLod(picture, within / eyes, detail).rgb : vec3(0.0);
  vec4 layer = texture(heat, vec2((textureLod(map, point, 0.0).r * 255.0 + 0.5) / 256.0, 0.5));
  shown = mix(shown, layer.rgb, layer.a * opacity);

  if (isFlat) {
    vec3 seen = around * camera;
    vec2 offsets = abs(seen.xy) / reach / max(seen.z, 1e-4);
    float offset = max(offsets.x, offsets.y);
    shown = offset > 1.0 ? 0.7 * shown : offset > 1.0 - 1.5 * min(fwidth(offset), 0.2) ? vec3(1.0) : shown;
  }
  colour = vec4(shown, 1.0);
}
