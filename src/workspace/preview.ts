import { MAX_PATCHED_BYTES, patchOfTexts, textOf } from './describe.js';
import type { Snapshot } from './snapshot.js';
import type { Redact } from '../domain/redaction.js';

export interface Edit {
  path: string;
  /** The file's new text, from its old. It throws if the edit does not apply. */
  apply(text: string): string;
}

/** Shows what edits would do, without doing them. */
export class EditPreview {
  readonly #edited = new Map<string, string>();

  constructor(
    private readonly files: Snapshot,
    private readonly redact: Redact,
  ) {}

  /** Nothing, for a file that is binary or large, or for an edit that will fail and say why itself. */
  async diff(edit: Edit): Promise<string | undefined> {
    try {
      const { names, entry } = await this.files.resolve(edit.path);
      const path = names.join('/');
      const before = this.#edited.get(path) ?? (await textOf(this.files.blobs, entry));
      if (before === undefined) return undefined;
      const after = edit.apply(before);
      const existed = entry !== undefined || this.#edited.has(path);
      this.#edited.set(path, after);
      // The lines around an edit are the file's, which the model has only seen redacted.
      const shown = (text: string) => this.redact(text, { keepsLines: true });
      return after.length > MAX_PATCHED_BYTES
        ? undefined
        : patchOfTexts(path, existed ? shown(before) : undefined, shown(after));
    } catch {
      return undefined;
    }
  }
}
