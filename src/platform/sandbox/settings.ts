import { z } from 'zod';
import { Duration, durationMs } from '../../domain/scalars.js';

const ExposedPath = z
  .string()
  .regex(/^(\/(?!\.\.?(\/|$))[^/\0]+)+\/?$/, 'expected an absolute path, such as "/opt/quarto"')
  .refine(
    (path) =>
      !/^\/((etc|run|opt|var)\/?$|(proc|dev|(var\/)?tmp|workspace|skills|run\/perdure|opt\/node)(\/|$))/.test(
        path,
      ),
    'the sandbox has its own files there; name a narrower path, or use an agent’s `mounts`',
  );

/** How this machine isolates code. What an agent's code may touch is in its `Environment`. */
export const SandboxSettings = z.strictObject({
  backend: z
    .enum(['bubblewrap', 'docker'])
    .default(process.platform === 'linux' ? 'bubblewrap' : 'docker')
    .describe('What isolates the code. Default: `bubblewrap` on Linux, else `docker`'),
  python: z
    .string()
    .min(1)
    .optional()
    .describe(
      'A Python interpreter or a virtualenv: on the host or, under `docker`, in the image. Default: the system’s `python3`',
    ),
  expose: z
    .array(ExposedPath)
    .default([])
    .describe(
      'For `bubblewrap`: further paths of the host that programs need. They are read-only, at the same place',
    ),
  image: z
    .string()
    .min(1)
    .default('python:3.13-bookworm')
    .describe('For `docker`: the image that code runs in'),
  docker_host: z
    .string()
    .min(1)
    .optional()
    .describe('For `docker`: the address of the engine. Default: `DOCKER_HOST`, else the usual socket'),
  idle_timeout: Duration.default('15m').describe('How long an unused sandbox is kept running'),
  cached_workspaces: z
    .int()
    .min(0)
    .default(64)
    .describe('How many workspaces of idle threads a worker keeps on disk'),
  keep_cached: Duration.refine((time) => durationMs(time) <= 20 * 86_400_000, 'at most 20d')
    .default('24h')
    .describe('How long a worker keeps such a workspace, at most `20d`'),
});
export type SandboxSettings = z.infer<typeof SandboxSettings>;
