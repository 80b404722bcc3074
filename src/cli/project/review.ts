import { resolve } from 'node:path';
import { count } from '../../client/format.js';
import type { FileChange, Perdure } from '../../client/index.js';
import { EXIT } from '../commands/options.js';
import type { Input } from '../terminal/input.js';
import { note, showPatch } from '../terminal/output.js';
import { applyChanges, findConflicts, sortChanges } from './apply.js';

export function showChanges(changes: FileChange[], show = note): void {
  for (const { path, change, before, after, patch } of changes) {
    const isModeChange = before && after && before.mode !== after.mode;
    if (patch) showPatch(patch, show);
    else if (before?.sha256 !== after?.sha256)
      show(`${change}: ${path} (${count((after ?? before)?.size ?? 0, 'byte')}, not shown)`, 'bold');
    if (isModeChange) show(`mode of ${path}: ${before.mode} → ${after.mode}`, 'bold');
  }
}

/** Shows what a run did to its copy of a folder, and does the same to the folder: all of it, or none. */
export async function reviewAndApply(
  client: Perdure,
  runId: string,
  root: string,
  { input, isAgreed }: { input: Input | undefined; isAgreed: boolean },
): Promise<number> {
  const { files, links } = sortChanges(await client.diff(runId));
  if (links.length > 0) note(`Links are not applied: ${links.join(', ')}`, 'yellow');
  if (files.length === 0) {
    note('No file was changed.', 'dim');
    return EXIT.ok;
  }
  showChanges(files);
  const later = `perdure apply ${runId} --workdir ${/^[\w./-]+$/.test(root) ? root : JSON.stringify(root)}`;
  if (!isAgreed && !(await input?.confirm(`Apply ${count(files.length, 'change')} to ${root}?`))) {
    note(`Nothing was applied. To apply it: ${later}`);
    return EXIT.ok;
  }
  // After the question, since that may have been open for long.
  const conflicts = await findConflicts(root, files);
  if (conflicts.length > 0) {
    note(`Nothing was applied, because of:\n  ${conflicts.join('\n  ')}`, 'red');
    note(
      `Put those aside and try \`${later}\`, or get the run's files with \`perdure fetch ${runId} --out FOLDER\`.`,
    );
    return EXIT.conflict;
  }
  await applyChanges(client, { id: runId }, root, files);
  note(`Applied ${count(files.length, 'change')} to ${resolve(root)}.`, 'green');
  return EXIT.ok;
}

/** The files that a run created or changed. They take the place of any of the same name. */
export async function fetchArtifacts(
  client: Perdure,
  from: { id: string; step?: number },
  out: string,
): Promise<void> {
  const files = sortChanges(await client.diff(from.id, { step: from.step })).files.filter(
    ({ after }) => after?.type === 'file',
  );
  const conflicts = await findConflicts(out, files, { overwrites: true });
  if (conflicts.length > 0)
    throw new Error(`Nothing was saved to ${out}, because of:\n  ${conflicts.join('\n  ')}`);
  await applyChanges(client, from, out, files);
  note(`Saved ${count(files.length, 'file')} to ${out}.`, 'dim');
}
