// The large files of a published page, which it keeps so that it can start Python again.

export const settings = JSON.parse(document.getElementById("published").textContent);

/** The page was published again since this copy of it was loaded, so its files are gone. */
export class OutdatedError extends Error {}

/** Gives the compiled `wasm`, and each archive as a blob. `onProgress` hears the share that has come. */
export async function downloadAll(onProgress) {
  const files = Object.values(settings.downloads);
  const total = files.reduce((sum, { size }) => sum + size, 0);
  const received = new Map();

  async function request({ path }) {
    const response = await fetch(path);
    if (!response.ok) throw response.status === 404 ? new OutdatedError(`${path} is missing`) : new Error(`${path}: status ${response.status}`);
    return response;
  }

  async function read(response, file) {
    const [reader, chunks] = [response.body.getReader(), []];
    for (let chunk; (chunk = (await reader.read()).value); ) {
      chunks.push(chunk);
      received.set(file, Math.min(file.size, (received.get(file) ?? 0) + chunk.length));
      onProgress([...received.values()].reduce((sum, size) => sum + size) / total);
    }
    return new Blob(chunks);
  }

  async function compile(file) {
    const response = await request(file);
    if (response.headers.get("content-type") !== "application/wasm") return WebAssembly.compile(await (await read(response, file)).arrayBuffer());
    // Given the response itself, a browser can keep the machine code for the next visit.
    return (await Promise.all([read(response.clone(), file), WebAssembly.compileStreaming(response)]))[1];
  }

  const get = async ([key, file]) => [key, await (key === "wasm" ? compile(file) : read(await request(file), file))];
  return Object.fromEntries(await Promise.all(Object.entries(settings.downloads).map(get)));
}
