import { z } from 'zod';
import type { Engine } from './engine.js';

const Info = z.object({
  OSType: z.string(),
  KernelVersion: z.string().default(''),
  SecurityOptions: z.array(z.string()).nullish(),
  /** Podman's own. Its older versions leave this out of the security options. */
  Rootless: z.boolean().default(false),
  MemoryLimit: z.boolean().default(false),
  PidsLimit: z.boolean().default(false),
});

const USER_ON_WINDOWS = 1000;

/** What differs from one engine to the next. */
export interface Traits {
  /** Who a container must run as for its files to be the service's on the host. */
  user: { uid: number; gid: number };
  /** A rootless engine that was given no cgroup can do neither. */
  canLimitMemory: boolean;
  canLimitPids: boolean;
}

export async function traitsOf(engine: Engine, platform: NodeJS.Platform): Promise<Traits> {
  const info = await engine.read(Info, 'GET', '/info');
  if (info.OSType !== 'linux') throw new Error(`the engine runs ${info.OSType} containers, not Linux ones`);

  const isRootless =
    info.Rootless || info.SecurityOptions?.some((option) => option.split(',').includes('name=rootless'));
  const isDesktopForLinux = platform === 'linux' && info.KernelVersion.includes('linuxkit');
  return {
    // These two show the user who runs them as root, and any other user as a stranger.
    user:
      isRootless || isDesktopForLinux
        ? { uid: 0, gid: 0 }
        : { uid: process.getuid?.() ?? USER_ON_WINDOWS, gid: process.getgid?.() ?? USER_ON_WINDOWS },
    canLimitMemory: info.MemoryLimit,
    canLimitPids: info.PidsLimit,
  };
}
