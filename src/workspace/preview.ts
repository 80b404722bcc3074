import { MAX_PATCHED_BYTES, patchOfTexts, textOf } from './describe.js';
import type { Snapshot } from './snapshot.js';

export interface Edit {
  path: string;
  /** The file's new text, from its old. It throws if the edit does not apply. */
  apply(text: string): string;
}

/** Shows what edits would do, without doing them. */
export class EditPreview {
  readonly #edited = new Map<string, string>();

  constructor(private readonly files: Snapshot) {}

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
      return after.length > MAX_PATCHED_BYTES
        ? undefined
        : patchOfTexts(path, existed ? before : undefined, after);
    } catch {
      return undefined;
    }
  }
}
