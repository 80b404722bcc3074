import { randomUUID } from 'node:crypto';
import type { Perdure } from '../../client/index.js';
import { Environment } from '../../domain/environment.js';
import { EMPTY_WORKSPACE } from '../../domain/workspace.js';
import { type Finished, execute } from '../../sandbox/execute.js';
import type { SandboxSettings } from '../../sandbox/settings.js';
import { bash } from '../../tools/built-in/run-command.js';
import { withScratchWorkspaces } from '../scratch-workspaces.js';

const ARCHIVE = `.${randomUUID()}.tar.gz`;

/** In a sandbox, since the files that it runs are an agent's. `files` go on top, so an agent cannot have changed them. */
export function runInWorkspace(
  { client, sandbox }: { client: Perdure; sandbox: SandboxSettings },
  runId: string,
  { command, files }: { command: string; files: Record<string, string> },
): Promise<Finished> {
  return withScratchWorkspaces(sandbox, async (workspaces) => {
    const opening = {
      state: EMPTY_WORKSPACE,
      environment: Environment.parse({}),
      signal: new AbortController().signal,
    };
    const { workspace } = await workspaces.lease(runId, opening);
    await workspace.writeFile(
      ARCHIVE,
      Buffer.from(await (await client.send('GET', `/v1/runs/${runId}/archive`)).arrayBuffer()),
    );
    // Unpacked inside too, where its links can lead nowhere.
    const unpacked = await execute(
      await workspace.sandbox(),
      bash(`tar --no-same-owner -xzf ${ARCHIVE} && rm ${ARCHIVE}`),
    );
    if (unpacked.code !== 0) throw new Error(`The files of ${runId} cannot be unpacked: ${unpacked.output}`);
    for (const [path, content] of Object.entries(files))
      await workspace.writeFile(path, Buffer.from(content));
    await workspace.files();
    return execute(await workspace.sandbox(), bash(command));
  });
}
