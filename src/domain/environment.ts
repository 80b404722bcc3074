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
  time: Duration.refine((time) => durationMs(time) <= 24 * 3_600_000, 'at most 24h').default('10m'),
  memory: Size.default('2GB'),
  processes: z.int().min(4).default(256),
  output: Size.refine((size) => sizeBytes(size) <= 2 ** 24, 'at most 16MB').default('1MB'),
  /** What a snapshot may hold. */
  workspace: Size.default('1GB'),
  files: z.int().min(1).default(200_000),
  /** All that is on disk, with scratch space and the folders that snapshots leave out. */
  disk: Size.default('10GB'),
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
  allow: z.array(HostPattern).default([]),
  fetch_only: z.array(HostPattern).default([]),
  private: z
    .array(z.string().refine((range) => ipaddr.isValidCIDR(range), 'expected a range, such as "10.0.0.0/8"'))
    .default([]),
});
export type Network = z.infer<typeof Network>;

export const Mount = z.strictObject({
  host: z.string().min(1),
  at: z
    .string()
    .regex(/^\/mnt(\/(?!\.\.?(\/|$))[\w.-]+)+$/, 'expected a path under /mnt, such as "/mnt/data"'),
  writable: z.boolean().default(false),
});
export type Mount = z.infer<typeof Mount>;

/** What an agent's code runs in. */
export const Environment = z.strictObject({
  mode: Mode.default('build'),
  network: Network.prefault({}),
  mounts: z.array(Mount).default([]),
  limits: Limits.prefault({}),
  env: z.record(EnvName, z.coerce.string().regex(/^[^\0]*$/)).default({}),
  /** Names of folders, at any depth, that snapshots leave out. */
  snapshot_exclude: z
    .array(z.string().regex(/^[^/]+$/, 'expected the name of a folder, such as "node_modules"'))
    .default([]),
});
export type Environment = z.infer<typeof Environment> & {
  /** The tree of the run's skills, which code may read. No config can set it. */
  skills?: string;
};
