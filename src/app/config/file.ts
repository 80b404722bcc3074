// Finding and reading a config file, with no knowledge of what is in it.
import { existsSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { parseDocument, visit } from 'yaml';
import { decodeFile } from '../../domain/decode.js';
import { InexactNumber, isExactNumber } from '../../domain/numbers.js';
import { type FieldError, describeFields } from '../../domain/refusal.js';
import { messageOf } from '../../domain/text.js';

export async function readYaml(path: string): Promise<unknown> {
  try {
    const document = parseDocument(decodeFile(await readFile(path), 'it'), { merge: true });
    if (document.errors[0]) throw document.errors[0];
    visit(document, {
      Scalar(_key, { value, source = '' }) {
        if (typeof value === 'number' && /^[-+]?[\d.]+$/.test(source) && !isExactNumber(source))
          throw new InexactNumber(source);
      },
    });
    return document.toJS();
  } catch (error) {
    throw new Error(`${path} cannot be read as YAML: ${messageOf(error)}`, { cause: error });
  }
}

export const DEFAULT_PATHS = ['perdure.yaml', 'perdure.yml'];

export const defaultConfigPath = () => DEFAULT_PATHS.find((name) => existsSync(name));

export class ConfigError extends Error {
  /** The files whose change might fix it. */
  sources: Iterable<string> = [];
  /** What else was wrong, though that alone would not have kept it from loading. */
  problems: string[] = [];

  constructor(source: string, faults: FieldError[]) {
    super(
      [`${source} is not valid:`, ...[...new Set(describeFields(faults))].map((line) => `  ${line}`)].join(
        '\n',
      ),
    );
  }
}
