// Opens the reply to `output=view`, which is a safetensors file.

const ARRAYS = { F32: Float32Array, I32: Int32Array, U32: Uint32Array, U8: Uint8Array };
const DRAWN = ["points", "triangles", "colors", "labels", "confidence"];

/** The arrays by name, the `figure` and the `reply`. `file` stays a Blob, and out of memory. */
export async function readView(blob) {
  const length = Number(new DataView(await blob.slice(0, 8).arrayBuffer()).getBigUint64(0, true));
  const header = JSON.parse(await blob.slice(8, 8 + length).text());
  const part = (name) => blob.slice(...header[name].data_offsets.map((at) => 8 + length + at));
  const view = {
    figure: JSON.parse(header.__metadata__.figure),
    reply: JSON.parse(header.__metadata__.reply),
    file: header.file && part("file"),
  };
  for (const name of DRAWN.filter((name) => header[name])) {
    view[name] = new ARRAYS[header[name].dtype](await part(name).arrayBuffer());
  }
  return view;
}
