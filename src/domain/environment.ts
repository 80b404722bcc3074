import bytes from 'bytes';
import ipaddr from 'ipaddr.js';
import { z } from 'zod';
import { Duration, EnvName, durationMs } from './scalars.js';

/** From the strictest to the loosest. */
export const Mode = z.enum(['plan', 'build', 'build-unsafe']);
export type Mode = z.infer<typeof Mode>;

export function isLooser(mode: Mode, than: Mode): boolean {
  return Mode.options.indexOf(mode) > Mode.options.indexOf(than);
}

const SIZE_HINT = 'expected a size with a unit, such as "512MB" or "2GB"';
const Size = z.string(SIZE_HINT).regex(/^[1-9]\d{0,5}(\.\d+)? ?[KMGT]B$/i, SIZE_HINT);

export function sizeBytes(size: string): number {
  return bytes.parse(size) ?? 0;
}

export const Limits = z.strictObject({
  time: Duration.refine((time) => durationMs(time) <= 24 * 3_600_000, 'at most 24h')
    .default('10m')
    .describe('How long one command may run, at most `24h`'),
  memory: Size.default('2GB').describe(
    'The memory of all commands together. Beyond it, the one that uses most is killed',
  ),
  processes: z
    .int()
    .min(4)
    .default(256)
    .describe('The number of processes. Beyond it, the command that has most is killed'),
  output: Size.refine((size) => sizeBytes(size) <= 2 ** 24, 'at most 16MB')
    .default('1MB')
    .describe(
      'How much of a command’s output is kept, at most `16MB`. The middle of longer output is dropped',
    ),
  workspace: Size.default('1GB').describe(
    'The size of a snapshot of the workspace. A call that exceeds it has its changes undone',
  ),
  files: z
    .int()
    .min(1)
    .default(200_000)
    .describe('The number of files in a snapshot. A call that exceeds it has its changes undone'),
  disk: Size.default('10GB').describe(
    'All that is on disk, with `/tmp` and the folders that snapshots leave out. Beyond it, commands are killed',
  ),
});
export type Limits = z.infer<typeof Limits>;

const HostPattern = z
  .string()
  .toLowerCase()
  .regex(
    /^(\*|(\*\.)?[\w-]+(\.[\w-]+)*|\[[\da-f:.]+\])(:\d{1,5})?$/,
    'expected a host, with no scheme or path: "pypi.org", "*.example.com" or "127.0.0.1:8080"',
  );

export const Network = z.strictObject({
  allow: z
    .array(HostPattern)
    .default([])
    .describe(
      'Hosts that code may use freely, such as `api.example.com`, `*.example.com` or `127.0.0.1:8080`',
    ),
  fetch_only: z
    .array(HostPattern)
    .default([])
    .describe('Hosts that code only downloads from. Listing one does not make commands need approval'),
  private: z
    .array(z.string().refine((range) => ipaddr.isValidCIDR(range), 'expected a range, such as "10.0.0.0/8"'))
    .default([])
    .describe('Private address ranges, such as `10.0.0.0/8`, that the listed names may resolve to'),
});
export type Network = z.infer<typeof Network>;

export const Mount = z.strictObject({
  host: z.string().min(1).describe('The path on the host. A relative path starts at the config file'),
  at: z
    .string()
    .regex(/^\/mnt(\/(?!\.\.?(\/|$))[\w.-]+)+$/, 'expected a path under /mnt, such as "/mnt/data"')
    .describe('Where code finds it: a path under `/mnt`'),
  writable: z.boolean().default(false).describe('Whether code may write to it'),
});
export type Mount = z.infer<typeof Mount>;

/** What an agent's code runs in. */
export const Environment = z.strictObject({
  mode: Mode.default('build').describe(
    'What code may touch. `plan` only reads the workspace, `build` also writes it, and `build-unsafe` runs with no sandbox',
  ),
  network: Network.prefault({}).describe('The hosts that code in the sandbox may reach'),
  mounts: z.array(Mount).default([]).describe('Paths of the host that code in the sandbox can see'),
  limits: Limits.prefault({}).describe('The time, memory and disk that code in the sandbox may use'),
  env: z
    .record(EnvName, z.coerce.string().regex(/^[^\0]*$/))
    .default({})
    .describe('Environment variables for code in the sandbox'),
  snapshot_exclude: z
    .array(z.string().regex(/^[^/]+$/, 'expected the name of a folder, such as "node_modules"'))
    .default([])
    .describe('Names of folders, at any depth, that snapshots of the workspace leave out'),
});
export type Environment = z.infer<typeof Environment> & {
  /** The tree of the run's skills, which code may read. No config can set it. */
  skills?: string;
};
