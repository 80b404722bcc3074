// The command that installs a project's dependencies before a run's first turn.
import { z } from 'zod';
import { Environment, Network } from './environment.js';

/** The name of a setup's step. No tool of the operator's can have a dot in its name. */
export const SETUP_STEP = 'workspace.setup';
/** The folder in a workspace that holds what a setup installs besides `node_modules` and `.venv`. */
export const SETUP_FOLDER = '.perdure';
/** This file says that the workspace has been set up, and holds a hash of what that depended on. */
export const SETUP_MARK = `${SETUP_FOLDER}/setup`;

const Command = z
  .string()
  .max(10_000)
  .regex(/\S/, 'must not be blank')
  .regex(/^[^\0]*$/, 'cannot hold a NUL character');

const Hosts = Network.shape.fetch_only.unwrap();
const Ranges = Network.shape.private.unwrap();
const Variables = Environment.shape.env.unwrap();

export const LongSetup = z.strictObject({
  command: Command,
  hosts: Hosts.optional().describe('Hosts that it may download from, besides the registries'),
  private: Ranges.optional().describe('Ranges that those names may resolve to'),
  env: Variables.optional().describe('Variables for this command only'),
  lock_files: z
    .array(z.string().min(1).max(256))
    .max(100)
    .optional()
    .describe('Further files that its result depends on, as patterns of a .gitignore'),
  reuse: z.boolean().optional().describe('Whether an earlier result may take its place. Default: true'),
});
export type FullSetup = Required<z.infer<typeof LongSetup>>;

// LongSetup is also the schema of the setup's step, so a description there would change every such agent's version.
const StatedSetup = LongSetup.extend({
  command: Command.describe('The command, which Bash runs in the sandbox'),
});

export const Setup = z.union([Command, StatedSetup], 'expected a command, or an object with `command`');
export type Setup = z.infer<typeof Setup>;

export function inFull(setup: Setup): FullSetup {
  const long: z.infer<typeof LongSetup> = typeof setup === 'string' ? { command: setup } : setup;
  const { command, hosts = [], private: ranges = [], env = {}, lock_files = [], reuse = true } = long;
  return { command, hosts, private: ranges, env, lock_files, reuse };
}

/** The hosts and ranges that a setup names itself. */
export function placesNamedBy(setup: Setup | undefined): string[] {
  return typeof setup === 'object' ? [...(setup.hosts ?? []), ...(setup.private ?? [])] : [];
}
