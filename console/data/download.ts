import { path } from '../../src/sdk/client/http.js';
import type { Perdure } from '../../src/sdk/client/index.js';

/** As bare bytes, so that no browser opens it as a page of ours. */
export function save(name: string, content: BlobPart): void {
  const href = URL.createObjectURL(new Blob([content], { type: 'application/octet-stream' }));
  Object.assign(document.createElement('a'), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export async function saveFile(client: Perdure, runId: string, name: string, step?: number): Promise<void> {
  save(name.slice(name.lastIndexOf('/') + 1), await client.file(runId, name, { step }));
}

export async function saveArchive(client: Perdure, runId: string, step?: number): Promise<void> {
  const response = await client.send('GET', path`/v1/runs/${runId}/archive`, { query: { step } });
  save(`${runId}.tar.gz`, await response.blob());
}
