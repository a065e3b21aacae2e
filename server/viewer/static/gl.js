// WebGL2's programs and textures, without the ceremony.

export const TABLE_WIDTH = 2048; // Every device has textures of this size each way.

export class Program {
  constructor(gl, vertexSource, fragmentSource) {
    this.gl = gl;
    this.program = gl.createProgram();
    const sources = { VERTEX_SHADER: vertexSource, FRAGMENT_SHADER: fragmentSource };
    const shaders = Object.entries(sources).map(([kind, source]) => {
      const shader = gl.createShader(gl[kind]);
      gl.shaderSource(shader, source);
      gl.compileShader(shader);
      gl.attachShader(this.program, shader);
      return shader;
    });
    gl.linkProgram(this.program);
    if (!gl.getProgramParameter(this.program, gl.LINK_STATUS)) {
      const logs = shaders.map((shader) => gl.getShaderInfoLog(shader));
      throw new Error([gl.getProgramInfoLog(this.program), ...logs].join("\n"));
    }
    const length = gl.getProgramParameter(this.program, gl.ACTIVE_UNIFORMS);
    this.uniforms = Array.from({ length }, (_, at) => {
      const { name, type } = gl.getActiveUniform(this.program, at);
      return { name, type, place: gl.getUniformLocation(this.program, name) };
    });
  }

  /** Takes the values that its uniforms name, and leaves the rest. */
  use(values) {
    const { gl } = this;
    gl.useProgram(this.program);
    let unit = 0;
    for (const { name, type, place } of this.uniforms) {
      const value = values[name];
      if (value instanceof WebGLTexture) {
        gl.activeTexture(gl.TEXTURE0 + unit);
        gl.bindTexture(gl.TEXTURE_2D, value);
        gl.uniform1i(place, unit++);
      } else if (type === gl.FLOAT_MAT3) gl.uniformMatrix3fv(place, true, value.flat());
      else if (type === gl.FLOAT) gl.uniform1f(place, value);
      else if (Array.isArray(value)) gl[`uniform${value.length}fv`](place, value);
      else gl.uniform1i(place, value);
    }
  }
}

export function emptyTexture(gl, storage, width, height) {
  const texture = gl.createTexture();
  gl.bindTexture(gl.TEXTURE_2D, texture);
  gl.texStorage2D(gl.TEXTURE_2D, 1, gl[storage], width, height);
  gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_MIN_FILTER, gl.NEAREST);
  gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_MAG_FILTER, gl.NEAREST);
  return texture;
}

/** An array that shaders can index, wrapped into the lines of a texture. */
export function table(gl, values, [storage, format, type, columns]) {
  const rows = values.length / columns;
  const [lines, rest] = [Math.floor(rows / TABLE_WIDTH), rows % TABLE_WIDTH];
  const texture = emptyTexture(gl, storage, TABLE_WIDTH, Math.ceil(rows / TABLE_WIDTH));
  gl.pixelStorei(gl.UNPACK_ALIGNMENT, 1);
  const fill = (line, width, height) => {
    const part = values.subarray(line * TABLE_WIDTH * columns);
    gl.texSubImage2D(gl.TEXTURE_2D, 0, 0, line, width, height, gl[format], gl[type], part);
  };
  if (lines) fill(0, TABLE_WIDTH, lines);
  if (rest) fill(lines, rest, 1);
  return texture;
}
