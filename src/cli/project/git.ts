// Git on the user's machine. It never runs a hook, and never opens a repository that an agent has written to.
import { execFile } from 'node:child_process';
import { existsSync } from 'node:fs';
import { realpath } from 'node:fs/promises';
import { devNull } from 'node:os';
import { dirname, join } from 'node:path';
import { messageOf } from '../../domain/text.js';

const SETTINGS = [`core.hooksPath=${devNull}`, 'core.fsmonitor=false', 'core.splitIndex=false', 'gc.auto=0'];

/** Who makes a commit that is not the user's. */
export const OWN_IDENTITY = {
  GIT_AUTHOR_NAME: 'Perdure',
  GIT_AUTHOR_EMAIL: 'perdure@localhost',
  GIT_COMMITTER_NAME: 'Perdure',
  GIT_COMMITTER_EMAIL: 'perdure@localhost',
};

export class GitFailed extends Error {
  constructor(
    message: string,
    /** Git's exit code, or `ENOENT` if it is not installed. */
    readonly code: unknown,
  ) {
    super(message);
  }
}

export class Git {
  constructor(
    readonly cwd: string,
    private readonly env: NodeJS.ProcessEnv = process.env,
  ) {}

  /** Makes an empty bare repository, in which nothing of the user's config or environment applies. */
  static async scratch(dir: string): Promise<Git> {
    const { PATH, SystemRoot } = process.env;
    // A partial clone would otherwise fetch what it lacks from the user's remote.
    const isolated = {
      GIT_NO_LAZY_FETCH: '1',
      GIT_CONFIG_NOSYSTEM: '1',
      GIT_CONFIG_GLOBAL: devNull,
      HOME: dir,
      GIT_DIR: dir,
    };
    const git = new Git(dir, { PATH, SystemRoot, ...isolated, ...OWN_IDENTITY });
    await git.run(['init', '-q', '--bare', '--template=']);
    return git;
  }

  with(env: NodeJS.ProcessEnv, cwd = this.cwd): Git {
    return new Git(cwd, { ...this.env, ...env });
  }

  /** Returns the output without its last line break. Throws `GitFailed`. */
  async run(args: string[], input?: string | Buffer): Promise<string> {
    return (await this.bytes(args, input)).toString().replace(/\n$/, '');
  }

  /** For a command that was given `-z`. */
  async list(args: string[], input?: string[]): Promise<string[]> {
    const output = await this.bytes(args, input?.map((item) => `${item}\0`).join(''));
    return output.toString().split('\0').filter(Boolean);
  }

  bytes(args: string[], input?: string | Buffer): Promise<Buffer> {
    const all = [...SETTINGS.flatMap((setting) => ['-c', setting]), ...args];
    const options = { cwd: this.cwd, env: this.env, maxBuffer: 2 ** 30, encoding: 'buffer' as const };
    return new Promise((resolve, reject) => {
      const child = execFile('git', all, options, (error, stdout, stderr) => {
        if (!error) return resolve(stdout);
        const why = error.code === 'ENOENT' ? 'git is not installed' : stderr.toString().trim();
        reject(new GitFailed(why || messageOf(error), error.code));
      });
      child.stdin?.on('error', () => undefined).end(input);
    });
  }
}

/** The nearest folder with a `.git`, from this one upwards. */
export function repositoryAround(folder: string): string | undefined {
  if (existsSync(join(folder, '.git'))) return folder;
  return dirname(folder) === folder ? undefined : repositoryAround(dirname(folder));
}

/** Those of a folder's paths that its repository ignores. None may lead through a link. */
export async function ignoredByGit(folder: string, paths: string[]): Promise<string[]> {
  const root = await realpath(folder).catch(() => undefined);
  const repository = root && repositoryAround(root);
  if (!root || !repository || paths.length === 0) return [];
  const git = new Git(root);
  const check = (given: string[]) =>
    // The leading dot keeps a name that starts with a colon from being read as a pattern.
    git
      .list(
        ['check-ignore', '-z', '--stdin'],
        given.map((path) => `./${path}`),
      )
      .catch((error: unknown) => {
        if (error instanceof GitFailed && error.code === 1) return [];
        throw error;
      });
  // A folder that its repository ignores was sent whole.
  if (repository !== root && (await check([''])).length > 0) return [];
  return (await check(paths)).map((path) => path.slice(2));
}
