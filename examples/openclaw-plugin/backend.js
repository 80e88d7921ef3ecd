// The backend as OpenClaw sees it: a handle for each turn, a manager, and the sandbox's workdir.
import { createBridge } from "./bridge.js";
import { Delivery, PRINT_RECEIPTS } from "./delivery.js";
import { createManager } from "./manager.js";
import { createPaths } from "./paths.js";
import { writeProfile } from "./profile.js";
import { Sandbox } from "./sandbox.js";

/** @import { Env, Json, Plugin, Turn } from "./types.js" */

export const BACKEND_ID = "sandbox-broker";
const LOOK_AROUND = `printf '%s\\0' "$SANDBOX_WORKSPACE" "$SANDBOX_AGENT_WORKSPACE" "$HOME" "$PATH"
${PRINT_RECEIPTS}; true`;

/**
 * Under access `none` OpenClaw has made a private folder, which the broker takes as the workspace.
 * @param {Plugin} plugin
 * @param {Turn} turn
 */
function openSandbox(plugin, { scopeKey, workspaceDir, agentWorkspaceDir, cfg }) {
  const readOnly = cfg.workspaceAccess === "ro";
  const profile = writeProfile(plugin, plugin.currentConfig(), {
    scopeKey,
    workspace: readOnly ? agentWorkspaceDir : workspaceDir,
    access: readOnly ? "ro" : "rw",
    binds: cfg.docker.binds,
  });
  return new Sandbox(profile, scopeKey);
}

/**
 * Makes the sandbox if need be, and learns its paths, which depend on the host's kind of jail.
 * @param {Sandbox} sandbox
 */
async function lookAround(sandbox) {
  const { exitCode, stdout, stderr } = await sandbox.call("exec", { command: LOOK_AROUND });
  if (exitCode !== 0) throw new Error(`the sandbox cannot run a shell: ${stderr}`);
  const [workdir, agentDir, HOME, PATH, receipts] = stdout.split("\0");
  const { name, jail } = (await sandbox.call("explain", {})).sandbox;
  const bindTargets = jail.binds.map((/** @type {Json} */ bind) => bind.target);
  const place = { workdir, agentDir, bindTargets };
  return { name, place, env: { HOME, PATH }, receipts: receipts.split("\n") };
}

/**
 * Sends what neither the seed nor the mirror brings, and returns the step to take before each call.
 * @param {Delivery} delivery
 * @param {Turn} turn
 * @param {boolean} mirrored
 */
async function deliver(delivery, { cfg: { workspaceAccess } }, mirrored) {
  const sends = workspaceAccess !== "ro" && !mirrored;
  if (sends || workspaceAccess === "rw") await delivery.sendSkills();
  return sends ? () => delivery.sendMedia() : async () => {};
}

/**
 * @param {Plugin} plugin
 * @param {Turn} turn
 */
async function createHandle(plugin, turn) {
  const sandbox = openSandbox(plugin, turn);
  const { name, place, env, receipts } = await lookAround(sandbox);
  const mirrored = plugin.options.workspaceMode === "mirror";
  const ready = await deliver(new Delivery(sandbox, turn, receipts), turn, mirrored);
  const paths = createPaths(turn, place);
  const bridge = createBridge(sandbox, turn, paths, ready);
  return {
    id: BACKEND_ID,
    runtimeId: name,
    runtimeLabel: name,
    workdir: place.workdir,
    // These take the place of the PATH and HOME that OpenClaw would give a command.
    env: { ...env, ...turn.cfg.docker.env },
    configLabel: sandbox.target,
    configLabelKind: "Target",
    workdirValidation: "backend",
    workdirRoots: paths.roots,
    createFsBridge: () => bridge,

    /** @param {string} filePath */
    async validateWorkdir(filePath) {
      const { containerPath } = paths.resolve({ filePath });
      if (containerPath === place.workdir) return containerPath;
      return (await bridge.stat({ filePath }))?.type === "directory" ? containerPath : null;
    },

    /** @param {{command: string, workdir?: string, env: Env}} request */
    async buildExecSpec(request) {
      await ready();
      const spec = sandbox.execSpec(request.command, request.workdir ?? place.workdir, request.env);
      return { ...spec, stdinMode: "pipe-open" };
    },

    /** @param {{script: string, args?: string[]} & Parameters<Sandbox["run"]>[1]} request */
    async runShellCommand({ script, args = [], ...options }) {
      await ready();
      return sandbox.run(["exec", "--", "/bin/sh", "-c", script, "sh", ...args], options);
    },
  };
}

/** @param {Plugin} plugin */
export function createBackend(plugin) {
  return {
    /** @param {Turn} turn */
    factory: (turn) => createHandle(plugin, turn),
    /** @param {Turn} turn */
    resolveWorkdir: (turn) => openSandbox(plugin, turn).explainNow().runtimeWorkdir ?? "/workspace",
    manager: createManager(plugin),
  };
}
