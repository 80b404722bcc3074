// What `--workdir` sends with a task: the project's files, a repository, what was left out, and a setup.
import { realpath } from 'node:fs/promises';
import { isGeneratedFolder } from '../../domain/ignore.js';
import { matchesPattern } from '../../domain/text.js';
import type { Perdure, Submission, Upload } from '../../sdk/client/index.js';
import { Input, isInteractive } from '../terminal/input.js';
import { note } from '../terminal/output.js';
import { MAX_FILES, collectFolder, ignoredIn, noteSkipped } from './collect.js';
import { GitFailed } from './git.js';
import { mirrorsFor } from './mirrors.js';
import { BadManifest, type Proposal, proposeSetup } from './propose.js';
import { repositoryFor } from './repository.js';

export const DEFAULT_HISTORY = 10;
const MAX_LEFT_OUT = 1000;
const CODE_TOOLS = ['shell', 'python', 'notebook', 'run_tests', 'start_process'];

export interface WorkdirOptions {
  workdir?: string;
  data: string;
  mode?: string;
  history?: number;
  /** A command, `auto` for the proposed one, or `false` for none. */
  setup?: string | false;
  freshSetup?: boolean;
}

export interface Copy {
  root: string;
  uploads: Upload[];
  leftOut: string[];
}

export async function copyProject(
  folder: string,
  { data, history = DEFAULT_HISTORY }: WorkdirOptions,
): Promise<Copy> {
  const { uploads, skipped } = await collectFolder(folder, data);
  noteSkipped(skipped);
  const root = await realpath(folder);
  const leftOut = [...skipped, ...(await ignoredIn(root))].slice(0, MAX_LEFT_OUT);
  try {
    const repository = await repositoryFor(
      root,
      uploads.map(({ path }) => path),
      history,
    );
    if (uploads.length + repository.uploads.length > MAX_FILES) {
      note(`The copy gets no git repository, as it would then have over ${MAX_FILES} files.`, 'yellow');
      return { root, uploads, leftOut };
    }
    if (repository.shortfall)
      note(`The copy gets less git history, or none: ${repository.shortfall}.`, 'dim');
    return { root, uploads: [...uploads, ...repository.uploads], leftOut };
  } catch (error) {
    if (!(error instanceof GitFailed)) throw error;
    note(`The copy gets no git repository: ${error.message}`, 'yellow');
    return { root, uploads, leftOut };
  }
}

/** The fields that the copy adds to a submission. It may ask the user. */
export async function termsFor(
  client: Perdure,
  agent: string,
  copy: Copy | undefined,
  options: WorkdirOptions,
): Promise<Pick<Submission, 'setup' | 'left_out'>> {
  const setup = await chooseSetup(client, agent, copy, options);
  // Dependencies and caches are no loss, and a setup may be about to make them again.
  const leftOut = copy?.leftOut.filter((path) => !path.split('/').some(isGeneratedFolder));
  return { setup, left_out: leftOut?.length ? leftOut : undefined };
}

async function chooseSetup(
  client: Perdure,
  agent: string,
  copy: Copy | undefined,
  { setup: given, freshSetup, mode }: WorkdirOptions,
): Promise<Submission['setup']> {
  if (given === false) return false;
  const isStated = given !== undefined && given !== 'auto';
  if (given === undefined && (!copy || mode === 'plan' || !(await wantsProposal(client, agent)))) {
    if (freshSetup) throw new Error('--fresh-setup is for a setup that is proposed, or given with --setup.');
    return undefined;
  }
  const proposal = isStated
    ? { command: given, buildsSources: false }
    : await propose(copy, given === 'auto');
  if (!proposal) return undefined;

  const { command, buildsSources } = proposal;
  const { shown, ...mirrors } = await mirrorsFor(command, copy?.root ?? '.');
  const reach =
    shown.length > 0 ? `the package registries and ${shown.join(', ')}` : 'the package registries';
  note(`Setup: ${command}`, 'bold');
  note(`It runs in the sandbox before the agent starts, and may download from ${reach}.`, 'dim');
  if (given === undefined && !(await isAgreed())) return undefined;
  return { command, ...mirrors, lock_files: buildsSources ? ['*'] : [], reuse: !freshSetup };
}

/** An agent's own setup is the operator's choice, and an agent that runs no code needs none. */
async function wantsProposal(client: Perdure, name: string): Promise<boolean> {
  const agent = (await client.agents()).find((each) => each.name === name);
  const runsCode = agent?.tools.some((pattern) => CODE_TOOLS.some((tool) => matchesPattern(pattern, tool)));
  return agent?.setup === null && runsCode === true;
}

async function propose(copy: Copy | undefined, isExpected: boolean): Promise<Proposal | undefined> {
  try {
    const proposal = await proposeSetup(copy?.uploads ?? []);
    if (!proposal && isExpected)
      note('No setup is run, as the project names no dependencies at its top.', 'dim');
    return proposal;
  } catch (error) {
    if (!(error instanceof BadManifest)) throw error;
    // Mending the manifest may well be the task.
    note(`No setup is proposed, as ${error.message}`, 'yellow');
    return undefined;
  }
}

async function isAgreed(): Promise<boolean> {
  if (!isInteractive()) {
    const advice = 'Give `--setup auto` to run it, or --no-setup to say that none is wanted.';
    note(
      `It is not run, as there is no terminal to ask at, so the copy has no dependencies. ${advice}`,
      'yellow',
    );
    return false;
  }
  const input = new Input();
  return input.confirm('Run it?').finally(() => input.close());
}
