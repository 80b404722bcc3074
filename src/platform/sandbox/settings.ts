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
  backend: z.enum(['bubblewrap', 'docker']).default(process.platform === 'linux' ? 'bubblewrap' : 'docker'),
  /** An interpreter or a virtualenv: on the host, or under `docker` in the image. */
  python: z.string().min(1).optional(),
  /** Under `bubblewrap`: further paths of the host that a program needs, read-only and at the same place. */
  expose: z.array(ExposedPath).default([]),
  image: z.string().min(1).default('python:3.13-bookworm'),
  /** Default: `DOCKER_HOST`, then the engine's usual socket. */
  docker_host: z.string().min(1).optional(),
  idle_timeout: Duration.default('15m'),
  /** How many folders of idle threads a worker keeps, and for how long. */
  cached_workspaces: z.int().min(0).default(64),
  keep_cached: Duration.refine((time) => durationMs(time) <= 20 * 86_400_000, 'at most 20d').default('24h'),
});
export type SandboxSettings = z.infer<typeof SandboxSettings>;
