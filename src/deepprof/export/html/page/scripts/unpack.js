// Reading what packing.py wrote.

async function inflated(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

function readColumn(bytes, at, length, width, low) {
  const values = (width < 4 ? new Int32Array(length) : new Float64Array(length)).fill(low);
  for (let plane = 0, scale = 1; plane < width; plane++, scale *= 256) {
    for (let i = 0; i < length; i++) values[i] += bytes[at++] * scale;
  }
  return values;
}

/** Gives `facts`, and each table as an object of columns. */
async function unpack(base64) {
  const bytes = await inflated(base64);
  let at = 4 + new DataView(bytes.buffer).getUint32(0, true);
  const { facts, layout } = JSON.parse(new TextDecoder().decode(bytes.subarray(4, at)));
  const data = { facts };
  for (const [table, name, length, width, low] of layout) {
    (data[table] ??= {})[name] = readColumn(bytes, at, length, width, low);
    at += length * width;
  }
  return data;
}
