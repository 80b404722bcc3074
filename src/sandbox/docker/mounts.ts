import { mkdir, realpath, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { type Bind, hiddenWithin } from '../binds.js';
import { type EnclosureSpec, PLACES_INSIDE } from '../isolation.js';
import type { Traits } from './traits.js';

/** All that a container sees of the host. Writes the files that stand in for others. */
export async function prepareBinds(
  { host, isWorkspaceWritable, mounts, hidden }: EnclosureSpec,
  { uid, gid }: Traits['user'],
): Promise<Bind[]> {
  const own = (name: string) => join(host.runtime, name);
  await Promise.all([
    // The image does not know our user, and many programs fail for a user with no name.
    writeFile(own('passwd'), `agent:x:${uid}:${gid}:agent:${PLACES_INSIDE.scratch}/home:/bin/sh\n`),
    writeFile(own('group'), `agent:x:${gid}:\n`),
    writeFile(own('empty-file'), ''),
    mkdir(own('empty-folder'), { recursive: true }),
  ]);

  const masks = hiddenWithin(mounts, hidden)
    // Not a tmpfs: Podman fills one with a copy of what it covers.
    .map(({ at, isFolder }) => ({ host: own(isFolder ? 'empty-folder' : 'empty-file'), at }));
  const binds: Bind[] = [
    { host: host.workspace, at: PLACES_INSIDE.workspace, writable: isWorkspaceWritable },
    { host: host.scratch, at: PLACES_INSIDE.scratch, writable: true },
    { host: host.runtime, at: PLACES_INSIDE.runtime },
    { host: host.skills, at: PLACES_INSIDE.skills },
    { host: own('passwd'), at: '/etc/passwd' },
    { host: own('group'), at: '/etc/group' },
    ...mounts,
    ...masks,
  ];
  // An engine refuses two mounts at one place, so the last wins here.
  const distinct = new Map(binds.map((bind) => [bind.at, bind])).values();
  // An engine in a virtual machine cannot follow the host's links.
  return Promise.all([...distinct].map(async (bind) => ({ ...bind, host: await realpath(bind.host) })));
}
