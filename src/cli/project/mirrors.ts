// The registries that the user's own npm, pip and Go are set to use. Only their addresses are read, never a credential.
import { lookup } from 'node:dns/promises';
import { readFile } from 'node:fs/promises';
import { devNull, homedir } from 'node:os';
import { join } from 'node:path';
import ipaddr from 'ipaddr.js';

export interface Mirrors {
  hosts: string[];
  private: string[];
  env: Record<string, string>;
  /** The addresses, as the user is shown them. */
  shown: string[];
}

interface Mirror {
  /** The variables that point programs at it. */
  variables: string[];
  address: string | undefined;
  /** Whoever wrote the project chose it, so it may not lead into the user's own network. */
  isProjects?: boolean;
}

const PUBLIC = ['registry.npmjs.org', 'registry.yarnpkg.com', 'pypi.org', 'proxy.golang.org'];
const NPM_VARIABLES = ['NPM_CONFIG_REGISTRY', 'YARN_NPM_REGISTRY_SERVER'];

/** The mirrors of the package managers that `command` names, or all of them if it names none. */
export async function mirrorsFor(command: string, root: string, env = process.env): Promise<Mirrors> {
  const kinds = [
    { names: /\b(npm|npx|pnpm|yarn)\b/, find: npmMirrors },
    { names: /\b(pip3?|uv)\b/, find: pipMirrors },
    { names: /\bgo\b/, find: goMirrors },
  ];
  const named = kinds.filter(({ names }) => names.test(command));
  const mirrors: Mirrors = { hosts: [], private: [], env: {}, shown: [] };
  for (const { find } of named.length > 0 ? named : kinds)
    for (const mirror of await find(env, root)) await add(mirrors, mirror);
  return { ...mirrors, hosts: [...new Set(mirrors.hosts)], private: [...new Set(mirrors.private)] };
}

async function add(mirrors: Mirrors, { variables, address = '', isProjects }: Mirror): Promise<void> {
  if (!/^https?:\/\//i.test(address) || !URL.canParse(address)) return;
  const url = new URL(address);
  if (PUBLIC.includes(url.hostname)) return;
  // In the sandbox, that name is the sandbox itself.
  if (url.hostname === 'localhost') url.hostname = '127.0.0.1';
  const isLiteral = ipaddr.isValid(url.hostname.replace(/^\[|]$/g, ''));
  if (isProjects && (isLiteral || url.hostname === 'localhost.')) return;
  const hadCredentials = Boolean(url.username || url.password || url.search);
  const bare = url.origin + url.pathname;

  mirrors.hosts.push(url.host);
  mirrors.shown.push(hadCredentials ? `${bare} (without your credentials)` : bare);
  for (const name of variables) mirrors.env[name] = bare;
  if (url.protocol === 'http:' && variables.includes('PIP_INDEX_URL'))
    mirrors.env.PIP_TRUSTED_HOST = url.host;
  if (isProjects || isLiteral) return;
  for (const { address: ip, family } of await lookup(url.hostname, { all: true }).catch(() => []))
    if (ipaddr.process(ip).range() !== 'unicast') mirrors.private.push(`${ip}/${family === 4 ? 32 : 128}`);
}

/** The last value of a key in an INI file, whatever its section. */
async function valueIn(file: string, key: RegExp): Promise<string | undefined> {
  const lines = (await readFile(file, 'utf8').catch(() => '')).split('\n');
  const pairs = lines.map((line) => /^([\w-]+)\s*[=:]\s*["']?([^\s"']+)/.exec(line.trim()) ?? []);
  return pairs.findLast(([, name = '']) => key.test(name))?.[2];
}

async function npmMirrors(env: NodeJS.ProcessEnv, root: string): Promise<Mirror[]> {
  const setting = (name: string) => env[`npm_config_${name}`] || env[`NPM_CONFIG_${name.toUpperCase()}`];
  const userFile = setting('userconfig') ?? join(env.HOME ?? homedir(), '.npmrc');
  const [projects, users] = await Promise.all(
    [join(root, '.npmrc'), userFile].map((file) => valueIn(file, /^registry$/)),
  );
  const address = setting('registry') ?? projects ?? users;
  const isProjects = !setting('registry') && address !== users;
  return [{ variables: NPM_VARIABLES, address, isProjects }];
}

async function pipMirrors(env: NodeJS.ProcessEnv): Promise<Mirror[]> {
  const home = env.HOME ?? homedir();
  const files = [
    env.PIP_CONFIG_FILE,
    join(env.XDG_CONFIG_HOME ?? join(home, '.config'), 'pip/pip.conf'),
    join(home, 'Library/Application Support/pip/pip.conf'),
    env.APPDATA && join(env.APPDATA, 'pip/pip.ini'),
    join(home, '.pip/pip.conf'),
    '/etc/pip.conf',
  ];
  let address = env.PIP_INDEX_URL || env.UV_DEFAULT_INDEX || env.UV_INDEX_URL || undefined;
  // To pip, that value means that no file is read.
  for (const file of env.PIP_CONFIG_FILE === devNull ? [] : files)
    if (file) address ??= await valueIn(file, /^index[-_]url$/i);
  return [{ variables: ['PIP_INDEX_URL', 'UV_DEFAULT_INDEX'], address }];
}

function goMirrors(env: NodeJS.ProcessEnv): Mirror[] {
  return [{ variables: ['GOPROXY'], address: env.GOPROXY?.split(/[,|]/)[0] }];
}
