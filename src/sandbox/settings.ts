import { z } from 'zod';
import { Duration } from '../domain/scalars.js';

/** How this machine isolates code. What an agent's code may touch is in its `Environment`. */
export const SandboxSettings = z.strictObject({
  backend: z.enum(['bubblewrap', 'docker']).default(process.platform === 'linux' ? 'bubblewrap' : 'docker'),
  /** An interpreter or a virtualenv: on the host, or under `docker` in the image. */
  python: z.string().min(1).optional(),
  image: z.string().min(1).default('python:3.13-bookworm'),
  /** Default: `DOCKER_HOST`, then the engine's usual socket. */
  docker_host: z.string().min(1).optional(),
  idle_timeout: Duration.default('15m'),
});
export type SandboxSettings = z.infer<typeof SandboxSettings>;
