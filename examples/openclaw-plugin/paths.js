// Maps the paths that OpenClaw passes, local or remote, to the sandbox's. This is by name only:
// the broker resolves symlinks, and decides what may be read or changed.
import path from "node:path";
import { SKILL_FOLDERS, SKILLS_COPY } from "./profile.js";

/** @import { FileRequest, Place, Turn } from "./types.js" */

/**
 * The rest of a path below a folder, or null.
 * @param {string} folder
 * @param {string} file
 */
export function below(folder, file) {
  const rest = path.relative(folder, file);
  return rest === ".." || rest.startsWith("../") ? null : rest;
}

/**
 * @param {Turn} turn
 * @param {Place} place
 */
export function createPaths(turn, { workdir, agentDir, bindTargets }) {
  const mappings = [{ hostRoot: turn.workspaceDir, containerRoot: workdir }];
  if (agentDir) mappings.push({ hostRoot: turn.agentWorkspaceDir, containerRoot: agentDir });
  if (turn.cfg.workspaceAccess === "rw") {
    const containerRoot = path.join(workdir, SKILLS_COPY);
    mappings.push({ hostRoot: turn.skillsWorkspaceDir, containerRoot });
  }
  mappings.sort((a, b) => b.hostRoot.length - a.hostRoot.length);
  const roots = [workdir, agentDir, ...bindTargets].filter(Boolean);

  /** @param {string} file absolute */
  function toRemote(file) {
    if (below(workdir, file) !== null) return file;
    for (const { hostRoot, containerRoot } of mappings) {
      const rest = below(hostRoot, file);
      if (rest !== null) return path.join(containerRoot, rest);
    }
    return file;
  }

  /** @param {FileRequest} request */
  function resolve({ filePath, cwd }) {
    const containerPath = toRemote(path.resolve(workdir, cwd ?? ".", filePath));
    if (roots.every((root) => below(root, containerPath) === null)) {
      throw new Error(`${filePath} is outside the sandbox. Use a path in ${roots.join(" or ")}.`);
    }
    return { containerPath, relativePath: below(workdir, containerPath) ?? containerPath };
  }

  /**
   * As OpenClaw's own backends do, this keeps the file tools from changing skills.
   * @param {FileRequest} request
   */
  function checkChangeable(request) {
    const { containerPath } = resolve(request);
    if (SKILL_FOLDERS.some((folder) => below(path.join(workdir, folder), containerPath) !== null)) {
      throw new Error(`${request.filePath} is among the skills, which are read-only. Use a copy.`);
    }
  }

  return { mappings, roots, resolve, checkChangeable };
}
