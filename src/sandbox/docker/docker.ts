import { posix, resolve } from 'node:path';
import { type Isolation, PLACES_INSIDE } from '../isolation.js';
import type { SandboxSettings } from '../settings.js';
import { engineAddress } from './address.js';
import { containerConfig } from './container-config.js';
import { Containers } from './containers.js';
import { cure } from './cure.js';
import { Engine } from './engine.js';
import { findPythonInImage } from './image-python.js';
import { ensureImage } from './image.js';
import { prepareBinds } from './mounts.js';
import { runContainer } from './run-container.js';
import { traitsOf } from './traits.js';

/** A container for each sandbox. The engine is not needed until the first one starts. */
export function docker(
  settings: SandboxSettings,
  host: { env: NodeJS.ProcessEnv; dataDir: string },
  platform = process.platform,
): Isolation {
  let containers: Containers | undefined;
  let found: { imageId: string; python: string } | undefined;

  async function connect(): Promise<Containers> {
    const engine = await Engine.connect(engineAddress(settings.docker_host, host.env, platform));
    const ours = new Containers(engine, resolve(host.dataDir));
    // A service that was killed can leave one that had not started yet, or that was paused.
    await ours.removeAll();
    return ours;
  }

  // Asked anew at each start, as an image can be pruned or rebuilt while the service runs.
  const prepare = oneAtATime(async () => {
    containers ??= await connect();
    const traits = await traitsOf(containers.engine, platform);
    const image = await ensureImage(containers.engine, settings.image);
    if (found?.imageId !== image.id)
      found = { imageId: image.id, python: await findPythonInImage(containers, image, settings.python) };
    return { containers, traits, env: image.env, ...found };
  });

  return {
    async start(spec) {
      const { containers, traits, env, imageId, python } = await prepare();
      const binds = await prepareBinds(spec, traits.user);
      const config = containerConfig({ imageId, python, binds, limits: spec.limits, traits });
      const { whilePaused, ...running } = await runContainer(containers, config);
      return {
        ...running,
        ...(platform !== 'linux' && { whilePaused }),
        inside: PLACES_INSIDE,
        python,
        env: { ...env, ...(settings.python && { PATH: `${posix.dirname(python)}:${env.PATH}` }) },
        hasOwnUsers: false,
      };
    },
    cure,
  };
}

/** Whoever calls while `task` is under way shares its outcome. */
function oneAtATime<T>(task: () => Promise<T>): () => Promise<T> {
  let underWay: Promise<T> | undefined;
  return () => (underWay ??= task().finally(() => (underWay = undefined)));
}
