// Derives a broker config from OpenClaw's, whose strict schema has no room for the broker's keys.
// Whatever may be a secret goes in the CLI's environment, and the file only names the variable.
import { createHash, randomUUID } from "node:crypto";
import fs from "node:fs";
import path from "node:path";

/** @import { Env, Json, Plugin, Profile } from "./types.js" */

export const SKILLS_COPY = ".openclaw/sandbox-skills";
export const SKILL_FOLDERS = ["skills", ".agents/skills", SKILLS_COPY];
export const MEDIA = "media/inbound";
const SECRET_KEYS = ["identityData", "certificateData", "knownHostsData", "passphrase"];
const FILE_KEYS = ["identityFile", "certificateFile", "knownHostsFile"];
const ENV_PROVIDER = "openclaw-plugin";

/** @param {unknown} value */
export const digestOf = (value) =>
  createHash("sha256").update(JSON.stringify(value)).digest("hex").slice(0, 24);

/** @param {string} scopeKey */
const agentOf = (scopeKey) => /^agent:([^:]+):/.exec(scopeKey)?.[1] ?? "main";

/**
 * The program that was installed or built with this plugin, else the one on PATH.
 * @param {string} rootDir
 */
function findCommand(rootDir) {
  const nearby = ["../../../bin/sandbox", "../../build/bin/sandbox"];
  const paths = nearby.map((name) => path.join(rootDir, name));
  return paths.find((file) => fs.existsSync(file)) ?? "sandbox";
}

/**
 * Keeps this gateway's sandboxes, which OpenClaw prunes, apart from all others on the account.
 * A symlink is made whole or not at all, so processes that race agree on the name.
 * @param {string} folder
 */
function ownerOf(folder) {
  const link = path.join(folder, "owner");
  try {
    fs.symlinkSync(`openclaw-${randomUUID()}`, link);
  } catch (error) {
    if (/** @type {NodeJS.ErrnoException} */ (error).code !== "EEXIST") throw error;
  }
  return fs.readlinkSync(link);
}

/**
 * The merged config that OpenClaw gives a backend has lost its secret refs, so this merges anew.
 * @param {Json} config
 * @param {string} scopeKey
 * @returns {Json}
 */
function sshSettings(config, scopeKey) {
  const { defaults, entries = {}, list = [] } = config.agents ?? {};
  const agents = [...Object.entries(entries).map(([id, entry]) => ({ ...entry, id })), ...list];
  const agent = agents.find(({ id }) => id.toLowerCase() === agentOf(scopeKey));
  return { ...defaults?.sandbox?.ssh, ...(scopeKey === "shared" ? {} : agent?.sandbox?.ssh) };
}

/**
 * Moves values that may be secret from a config to variables, which it returns.
 * @param {Json} config
 */
function moveSecrets({ agents, secrets }) {
  /** @type {Env} */
  const env = {};
  /** @type {(value: string, ...place: string[]) => string} */
  const store = (value, ...place) => {
    const name = `SANDBOX_OPENCLAW_${digestOf(place).toUpperCase()}`;
    env[name] = value;
    return name;
  };
  /** @type {(holder: Json | undefined, place: string) => void} */
  const replace = (holder = {}, place) => {
    for (const [key, value] of Object.entries(holder)) {
      if (value && typeof value === "string") holder[key] = `\${${store(value, place, key)}}`;
    }
  };
  const { ssh, isolation } = agents.defaults.sandbox;
  for (const key of SECRET_KEYS) {
    if (typeof ssh[key] !== "string" || /^\$(\w+|\{\w+\})$/.test(ssh[key])) continue;
    ssh[key] = { source: "env", provider: ENV_PROVIDER, id: store(ssh[key], key) };
  }
  replace(isolation.env, "isolation.env");
  for (const [name, provider] of Object.entries(secrets.providers)) {
    replace(provider.env, `${name}.env`);
    replace(provider.args, `${name}.args`);
  }
  return env;
}

/**
 * The sandbox may not plant skills for later turns, and the gateway's copy of them stays out of
 * the project. Attachments come with a .gitignore, which must not keep them from a mirror.
 * @param {Json} options
 */
function syncSettings({ sync = {}, workspaceMode }) {
  return {
    ...sync,
    protect: [...(sync.protect ?? ["hooks", "git-hooks"]), ...SKILL_FOLDERS],
    exclude: [...(sync.exclude ?? []), `/${SKILLS_COPY}/`],
    include: [...(sync.include ?? []), ...(workspaceMode === "mirror" ? [`/${MEDIA}/`] : [])],
  };
}

/**
 * @param {string} file
 * @param {string} text
 */
function save(file, text) {
  if (fs.existsSync(file) && fs.readFileSync(file, "utf8") === text) return;
  const draft = `${file}.${randomUUID()}`;
  fs.writeFileSync(draft, text, { mode: 0o600, flush: true });
  fs.renameSync(draft, file);
}

/**
 * Writes the config for one agent, workspace and access. OpenClaw has already chosen the scope,
 * so its scope key serves as the broker's session.
 * @param {Plugin} plugin
 * @param {Json} config OpenClaw's
 * @param {{scopeKey: string, workspace: string, access: string, binds?: string[]}} sandbox
 * @returns {Profile}
 */
export function writeProfile(plugin, config, { scopeKey, workspace, access, binds }) {
  const { rootDir, folder, options } = plugin;
  fs.mkdirSync(folder, { recursive: true, mode: 0o700 });
  const ssh = { ...sshSettings(config, scopeKey), ...options.ssh };
  if (options.ssh?.targets && !options.ssh.target) delete ssh.target;
  for (const key of FILE_KEYS) {
    if (ssh[key] && !ssh[key].startsWith("~")) ssh[key] = path.resolve(ssh[key]);
  }
  const scope = scopeKey === "shared" ? "shared" : "session";
  const sandbox = {
    mode: "all",
    backend: "ssh",
    scope,
    owner: ownerOf(folder),
    workspaceAccess: access,
    workspaceMode: options.workspaceMode,
    ssh,
    isolation: options.isolation ?? {},
    sync: syncSettings(options),
    git: options.git,
    docker: { binds },
  };
  const agent = agentOf(scopeKey);
  const derived = structuredClone({
    agents: { defaults: { sandbox }, entries: { [agent]: { workspace } } },
    secrets: {
      defaults: config.secrets?.defaults,
      providers: { ...config.secrets?.providers, [ENV_PROVIDER]: { source: "env" } },
    },
  });
  const env = { ...process.env, ...moveSecrets(derived) };
  const file = path.join(folder, `${agent}-${digestOf([scope, workspace, access])}.json`);
  save(file, `${JSON.stringify(derived, null, 2)}\n`);
  return {
    argv: [options.command ?? findCommand(rootDir), "--config", file],
    env,
    target: ssh.target ?? ssh.targets?.toString(),
  };
}
