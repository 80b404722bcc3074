import { dirname } from 'node:path';
import { ProxySettings } from '../net/proxy-settings.js';
import { spawnEnclosure } from './child-enclosure.js';
import { SYSTEM_PATH, findPython } from './host-python.js';
import { type Isolation, supervisorCommand } from './isolation.js';
import type { SandboxSettings } from './settings.js';

/** For `build-unsafe`, and never a fallback: code runs as the service's user, on the host itself. */
export function unisolated(settings: SandboxSettings, env: NodeJS.ProcessEnv): Isolation {
  return {
    async start({ host }) {
      // Under `docker`, the setting is a path in the image.
      const { executable } = await findPython(
        settings.backend === 'docker' ? undefined : settings.python,
        env,
      );
      return {
        ...spawnEnclosure(supervisorCommand(executable, host)),
        inside: host,
        python: executable,
        env: {
          PATH: `${dirname(executable)}:${env.PATH ?? SYSTEM_PATH}`,
          // A model can read this environment.
          ...new ProxySettings(env).variables({ withCredentials: false }),
        },
        hasOwnUsers: false,
      };
    },
    cure: () => 'The mode build-unsafe needs Python 3 on a Linux or macOS host.',
  };
}
