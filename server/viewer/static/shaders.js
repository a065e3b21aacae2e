// The shaders. They read the server's arrays as they are, so a label can be a face's or a vertex's.

import { TABLE_WIDTH } from "./gl.js";

export const MODES = ["plain", "label", "confidence", "own"];
export const RAMP = ["#440154", "#3b528b", "#21918c", "#5ec962", "#fde725"]; // viridis

const COMMON = `#version 300 es
precision highp float;
precision highp int;
precision highp sampler2D;
precision highp isampler2D;

const vec3 LIGHT = vec3(-0.38, 0.56, 0.735);
// Depth is the logarithm of distance, so it is as fine up close as over a whole survey.
const float OCTAVES = 40.0;
float depthOf(float away) { return log2(away) / OCTAVES + 0.6; }
`;

const VERTEX = `${COMMON}
uniform sampler2D points, colors, confidence, palette, ramp;
uniform isampler2D triangles, labels;
uniform int mode;
uniform bool isLabelled, byFace;
uniform vec3 target;
uniform mat3 basis;
uniform float away;
uniform vec2 lens;

ivec2 at(int row) { return ivec2(row % ${TABLE_WIDTH}, row / ${TABLE_WIDTH}); }

// The target is taken off first, so that nothing trembles however near the eye comes.
vec3 seen(int vertex) {
  return basis * (texelFetch(points, at(vertex), 0).xyz - target) - vec3(0, 0, away);
}

// Its alpha is 0 for a hidden class.
vec4 paint(int vertex, int triangle) {
  ivec2 row = at(byFace ? triangle : vertex);
  vec4 color = vec4(0.62, 0.68, 0.77, 1);
  if (isLabelled) color = texelFetch(palette, at(texelFetch(labels, row, 0).r + 1), 0);
  if (mode == ${MODES.indexOf("own")}) color.rgb = texelFetch(colors, at(vertex), 0).rgb;
  if (mode == ${MODES.indexOf("confidence")} && texelFetch(labels, row, 0).r >= 0) {
    float stop = clamp(texelFetch(confidence, row, 0).r, 0.0, 0.9999) * ${RAMP.length - 1}.0;
    vec3 below = texelFetch(ramp, at(int(stop)), 0).rgb;
    color.rgb = mix(below, texelFetch(ramp, at(int(stop) + 1), 0).rgb, fract(stop));
  }
  return color;
}
`;

/** Every `stride`th point, or for a mesh, a corner of every `stride`th triangle. */
export const POINTS = [
  `${VERTEX}
uniform bool isMesh;
uniform int stride;
uniform float diameter, ratio;
flat out vec3 color;
flat out float size;

void main() {
  // Not always the first of each run, which would beat against a scanner's lines.
  int row = gl_VertexID * stride + int((uint(gl_VertexID) * 2654435761u >> 12) % uint(stride));
  int vertex = isMesh ? texelFetch(triangles, at(row), 0).r : row;
  vec3 place = seen(vertex);
  vec4 painted = paint(vertex, row);
  float depth = -place.z;
  color = painted.rgb;
  gl_PointSize = size = clamp(diameter / depth, 1.0, 28.0 * ratio);
  bool isShown = painted.a > 0.5 && depth > 1e-7;
  gl_Position = vec4(isShown ? vec3(place.xy * lens / depth, 2.0 * depthOf(depth) - 1.0) : vec3(2), 1);
}`,
  `${COMMON}
flat in vec3 color;
flat in float size;
out vec4 pixel;

void main() {
  vec2 across = vec2(2, -2) * (gl_PointCoord - 0.5);
  float height = 1.0 - dot(across, across);
  if (height < 0.0 && size > 2.5) discard;
  float ball = 0.6 + 0.4 * max(dot(vec3(across, sqrt(max(height, 0.0))), LIGHT), 0.0);
  pixel = vec4(color * mix(1.0, ball, smoothstep(4.0, 8.0, size)), 1);
}`,
];

export const TRIANGLES = [
  `${VERTEX}
flat out vec4 first, second, third;
flat out float light;
out vec3 weights;
out float depth;

void main() {
  int triangle = gl_VertexID / 3, corner = gl_VertexID % 3;
  ivec3 corners = texelFetch(triangles, at(triangle), 0).rgb;
  mat3 places = mat3(seen(corners.x), seen(corners.y), seen(corners.z));
  first = paint(corners.x, triangle);
  second = paint(corners.y, triangle);
  third = paint(corners.z, triangle);
  weights = vec3(equal(ivec3(corner), ivec3(0, 1, 2)));

  // Files do not wind their faces alike, so each is lit on the side that is seen.
  vec3 normal = cross(normalize(places[1] - places[0]), normalize(places[2] - places[0]));
  normal = faceforward(normal, places[0], normal) / max(length(normal), 1e-20);
  light = min(0.48 + 0.46 * max(dot(normal, LIGHT), 0.0) + 0.14 * abs(normal.z), 1.0);

  vec3 place = places * weights;
  depth = -place.z;
  gl_Position = vec4(place.xy * lens, depth - 0.002 * away, depth);
}`,
  `${COMMON}
uniform bool blends;
flat in vec4 first, second, third;
flat in float light;
in vec3 weights;
in float depth;
out vec4 pixel;

void main() {
  // A mix of two class colours would be a colour that the legend does not have.
  vec4 color = weights.x >= max(weights.y, weights.z) ? first : weights.y >= weights.z ? second : third;
  if (color.a < 0.5) discard;
  if (blends) color.rgb = mat3(first.rgb, second.rgb, third.rgb) * weights;
  pixel = vec4(color.rgb * light, 1);
  gl_FragDepth = depthOf(depth);
}`,
];

/** Copies the picture to the canvas, darker in hollows and behind edges. */
export const SHADING = [
  `${COMMON}
void main() { gl_Position = vec4(gl_VertexID == 1 ? 3 : -1, gl_VertexID == 2 ? 3 : -1, 0, 1); }`,
  `${COMMON}
uniform sampler2D picture, depths;
uniform float reach, pixels, strength;
out vec4 pixel;

float depthAt(vec2 offset) {
  ivec2 place = clamp(ivec2(gl_FragCoord.xy + offset), ivec2(0), textureSize(depths, 0) - 1);
  return texelFetch(depths, place, 0).r;
}

void main() {
  pixel = texelFetch(picture, ivec2(gl_FragCoord.xy), 0);
  if (pixel.a == 0.0) return;
  float own = depthAt(vec2(0)), total = 0.0;
  for (int n = 0; n < 4; n++) {
    float apart = reach * (n < 2 ? 1.0 : 3.0), angle = 1.5708 * float(n) + (n < 2 ? 0.0 : 0.7854);
    vec2 offset = round(apart * vec2(cos(angle), sin(angle)));
    vec2 slopes = (own - vec2(depthAt(offset), depthAt(-offset))) * OCTAVES * 0.6931 * pixels / apart;
    // Opposite sides cancel on a plane.
    total += clamp(dot(clamp(slopes, -2.0, 8.0), vec2(0.25)), 0.0, 1.0);
  }
  pixel.rgb *= exp(-strength * total / 4.0);
}`,
];
