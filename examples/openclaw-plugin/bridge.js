// OpenClaw's file bridge: each operation is one call on the API connection.
import fs from "node:fs/promises";
import path from "node:path";
import { MEDIA } from "./profile.js";

/** @import { Sandbox } from "./sandbox.js" */
/** @import { FileRequest, Json, Turn, WriteRequest } from "./types.js" */

const MAX_READ_BYTES = 100 * 1024 * 1024;
const MAX_ENTRIES = 1_000_000;
/** As base64, this fits the API's longest request. */
const MAX_WRITE_BYTES = 47 * 1024 * 1024;

/**
 * @param {Sandbox} sandbox
 * @param {Turn} turn
 * @param {ReturnType<typeof import("./paths.js").createPaths>} paths
 * @param {() => Promise<void>} ready brings in attachments that came during the turn
 */
export function createBridge(sandbox, turn, paths, ready) {
  /** @type {(method: string, request: FileRequest, params?: Json) => Promise<Json>} */
  const call = async (method, request, params) => {
    const { containerPath } = paths.resolve(request);
    await ready();
    return sandbox.call(method, { path: containerPath, ...params }, request.signal);
  };

  /**
   * Nothing can be put in a read-only sandbox, so its skills and attachments are read from the
   * private folder where OpenClaw left them.
   * @param {FileRequest} request
   */
  async function localCopy(request) {
    const { relativePath } = paths.resolve(request);
    const handedIn = ["skills/", `${MEDIA}/`].some((start) => relativePath.startsWith(start));
    if (turn.cfg.workspaceAccess !== "ro" || !handedIn) return null;
    const file = path.join(await fs.realpath(turn.workspaceDir), relativePath);
    if ((await fs.realpath(file).catch(() => null)) !== file) return null;
    const status = await fs.stat(file);
    return status.isFile() ? { file, size: status.size, mtimeMs: status.mtimeMs } : null;
  }

  /** @type {(request: FileRequest, size: number, limit: number) => void} */
  const checkSize = ({ filePath }, size, limit) => {
    if (size > limit) throw new RangeError(`${filePath} exceeds ${limit} bytes. Use exec for it.`);
  };

  /** @type {(request: WriteRequest, params?: Json) => Promise<void>} */
  const write = async (request, params) => {
    paths.checkChangeable(request);
    const { data, encoding } = request;
    const bytes = typeof data === "string" ? Buffer.from(data, encoding) : data;
    checkSize(request, bytes.length, MAX_WRITE_BYTES);
    const content = bytes.toString("base64");
    await call("write", request, { content, encoding: "base64", ...params });
  };

  return {
    pathMappings: paths.mappings,
    resolvePath: paths.resolve,

    /** @param {FileRequest & {maxBytes?: number}} request */
    async readFile(request) {
      const limit = request.maxBytes ?? MAX_READ_BYTES;
      const local = await localCopy(request);
      if (local) {
        checkSize(request, local.size, limit);
        return fs.readFile(local.file);
      }
      const pages = [];
      for (let next = {}, total = 0; ;) {
        const page = await call("read", request, { encoding: "base64", ...next });
        const bytes = Buffer.from(page.content, "base64");
        total += bytes.length;
        checkSize(request, Math.max(page.size, total), limit);
        pages.push(bytes);
        if (!page.truncated) return Buffer.concat(pages);
        next = page.continuation;
      }
    },

    /** @param {FileRequest} request */
    async stat(request) {
      const local = await localCopy(request);
      if (local) return { type: "file", size: local.size, mtimeMs: local.mtimeMs };
      const { exists, type, size, mtimeMs } = await call("stat", request);
      return exists ? { type: type === "symlink" ? "other" : type, size, mtimeMs } : null;
    },

    /** @param {FileRequest} request */
    async readDirectory(request) {
      /** @type {Json[]} */
      const entries = (await call("ls", request, { limit: MAX_ENTRIES })).entries;
      return entries.map(({ name, type }) => ({ name, isDirectory: type === "directory" }));
    },

    /** @param {WriteRequest} request */
    writeFile: (request) => write(request),

    /** @param {WriteRequest} request */
    createFileExclusive: (request) =>
      write(request, { exclusive: true }).then(
        () => "created",
        (error) => (error.code === "EEXIST" ? "exists" : Promise.reject(error)),
      ),

    /** @param {FileRequest} request */
    async mkdirp(request) {
      paths.checkChangeable(request);
      await call("mkdir", request);
    },

    /** @param {FileRequest & {recursive?: boolean, force?: boolean}} request */
    async remove(request) {
      paths.checkChangeable(request);
      await call("remove", request, { recursive: request.recursive, force: request.force ?? true });
    },

    /** @param {{from: string, to: string, cwd?: string, signal?: AbortSignal}} request */
    async rename({ cwd, signal, ...ends }) {
      const [from, to] = [ends.from, ends.to].map((filePath) => {
        paths.checkChangeable({ filePath, cwd });
        return paths.resolve({ filePath, cwd }).containerPath;
      });
      await ready();
      await sandbox.call("rename", { from, to }, signal);
    },
  };
}
