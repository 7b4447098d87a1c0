// A spec within a link. It lies in the fragment, which a browser sends to no server.

const KEY = "#spec=";
const MOST_LINK_CHARACTERS = 32_000;
const MOST_SPEC_BYTES = 500_000;
const LONGEST_NAME = 100;

const piped = (content, transform) => new Blob([content]).stream().pipeThrough(transform);

export const hasLinkedSpec = () => location.hash.startsWith(KEY);

/** Gives this page's address with a spec's name and text. One that is too long is an error. */
export async function makeLink({ name, text }) {
  const plain = new TextEncoder().encode(`${name}\n${text}`);
  const packed = new Uint8Array(await new Response(piped(plain, new CompressionStream("deflate"))).arrayBuffer());
  const letters = btoa(Array.from(packed, (byte) => String.fromCharCode(byte)).join(""));
  const link = location.href.split("#")[0] + KEY + letters.replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
  if (link.length > MOST_LINK_CHARACTERS || plain.length > MOST_SPEC_BYTES) throw new Error("This spec is too long for a link. Press Save, and send the file.");
  return link;
}

/** Gives the name and the text in this page's address, and takes them out of it, so that a reload keeps later changes. */
export async function takeLinkedSpec() {
  const letters = location.hash.slice(KEY.length);
  history.replaceState(null, "", location.href.split("#")[0]);
  const plain = letters.length <= MOST_LINK_CHARACTERS ? await unpack(letters).catch(() => "") : null;
  if (plain === null) throw new Error("The link's spec is too long, so it was not opened.");
  const end = plain.indexOf("\n");
  if (end < 0) throw new Error("The link is damaged, so its spec was not opened. Was all of it copied?");
  const stem = plain.slice(0, Math.min(end, LONGEST_NAME)).replace(/\.nn$/i, "").replace(/^\.|[^\p{L}\p{M}\p{N} ._-]/gu, "_");
  return { name: `${stem || "link"}.nn`, text: plain.slice(end + 1) };
}

/** Gives the text, or null as soon as there is too much of it. */
async function unpack(letters) {
  const packed = Uint8Array.from(atob(letters.replaceAll("-", "+").replaceAll("_", "/")), (letter) => letter.charCodeAt(0));
  const [reader, chunks] = [piped(packed, new DecompressionStream("deflate")).getReader(), []];
  for (let chunk, size = 0; (chunk = (await reader.read()).value); chunks.push(chunk)) {
    if ((size += chunk.length) > MOST_SPEC_BYTES) return reader.cancel().then(() => null);
  }
  return new Blob(chunks).text();
}
