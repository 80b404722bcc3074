import { existsSync, realpathSync, statSync } from 'node:fs';
import { isAbsolute, posix, relative, sep } from 'node:path';

export interface Bind {
  host: string;
  at: string;
  writable?: boolean;
}

/** Where each hidden path would show through one of `binds`, and so must be covered. */
export function hiddenWithin(binds: Bind[], hidden: string[]): { at: string; isFolder: boolean }[] {
  const showing = hidden
    .filter((path) => existsSync(path))
    .flatMap((path) =>
      binds.flatMap((bind) => {
        const within = relative(realpathSync(bind.host), realpathSync(path));
        const names = within.split(sep);
        if (isAbsolute(within) || names[0] === '..') return [];
        return [
          { path, bind, names, at: posix.join(bind.at, ...names), isFolder: statSync(path).isDirectory() },
        ];
      }),
    );
  const outermost = showing.filter(({ at }) => !showing.some((outer) => at.startsWith(`${outer.at}/`)));
  // Code could rename a folder above it, and the next sandbox would not know to cover it.
  const exposed = outermost.find(({ bind, names }) => bind.writable && names.length > 1);
  if (exposed)
    throw new Error(
      `the writable mount ${exposed.bind.host} holds the service's own ${exposed.path}; mount a narrower folder`,
    );
  return outermost;
}
