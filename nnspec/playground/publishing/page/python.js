// Starting Python, in the same way in a browser and under Node.

const ABI = "2026_0"; // of the pinned Pyodide, which refuses any other
const BLOCK = 512; // bytes of a tar archive

/** Starts Pyodide with the files of some tar archives and a lesson. `options` say where Pyodide is. */
export async function startPython(loadPyodide, options, tars, lesson) {
  const pyodide = await loadPyodide({
    ...options,
    lockFileContents: { info: { abi_version: ABI }, packages: {} }, // it is to load none itself
    env: {
      PYTHONPATH: "/lib/python3.14",
      PYTHONHASHSEED: "0", // so that the same lesson is published as the same bytes
      PYTHONNODEBUGRANGES: "1", // bytecode without its columns is much smaller
    },
    fsInit(FS) {
      for (const tar of tars) unpackTar(FS, tar);
      FS.writeFile("/lesson.zip", lesson, { canOwn: true });
    },
  });
  // Nothing may be imported from the working folder, into which a visitor's files can come.
  // Imports make many lasting objects, among which a collection would find nothing.
  pyodide.runPython("import gc, sys; sys.path.remove(''); gc.disable()");
  return pyodide;
}

function unpackTar(FS, bytes) {
  const decoder = new TextDecoder();
  const folders = new Set();
  for (let at = 0; bytes[at]; ) {
    const field = (start, length) => decoder.decode(bytes.subarray(at + start, at + start + length)).split("\0", 1)[0];
    const path = `/${field(345, 155)}/${field(0, 100)}`.replace("//", "/");
    const [size, folder] = [parseInt(field(124, 12), 8), path.slice(0, path.lastIndexOf("/"))];
    if (!folders.has(folder)) FS.mkdirTree(folder);
    folders.add(folder);
    FS.writeFile(path, bytes.subarray(at + BLOCK, at + BLOCK + size), { canOwn: true });
    at += BLOCK * (1 + Math.ceil(size / BLOCK));
  }
}
