import { type Limits, sizeBytes } from '../domain/environment.js';
import { WorkspaceError } from './paths.js';

export class WorkspaceTooLarge extends WorkspaceError {}

/** Returns a check that throws once the totals pass a limit. */
export function limitCheck(
  limits: Pick<Limits, 'workspace' | 'files'>,
): (totals: { size: number; count: number }) => void {
  const maxBytes = sizeBytes(limits.workspace);
  return ({ size, count }) => {
    if (size > maxBytes)
      throw new WorkspaceTooLarge(
        `The workspace would hold more than ${limits.workspace} (limits.workspace).`,
      );
    if (count > limits.files)
      throw new WorkspaceTooLarge(`The workspace would hold more than ${limits.files} files (limits.files).`);
  };
}
