import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

/** Takes what is to be undone later, last first. */
export type Defer = (cleanup: () => unknown) => void;

export function scratchDir(defer: Defer): string {
  const dir = mkdtempSync(join(tmpdir(), 'perdure-test-'));
  defer(() => rmSync(dir, { recursive: true, force: true, maxRetries: 5 }));
  return dir;
}
