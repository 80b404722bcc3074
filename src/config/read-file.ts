import { readFile } from 'node:fs/promises';
import { parseDocument } from 'yaml';
import { check } from '../domain/refusal.js';
import { messageOf } from '../domain/text.js';
import { ConfigError } from './config-error.js';
import { ConfigFile } from './schema.js';

export async function readConfigFile(path: string): Promise<ConfigFile> {
  const checked = check(ConfigFile, (await readYaml(path)) ?? {});
  if (!checked.ok) throw new ConfigError(path, checked.errors);
  return checked.value;
}

async function readYaml(path: string): Promise<unknown> {
  try {
    const document = parseDocument(new TextDecoder('utf-8', { fatal: true }).decode(await readFile(path)), {
      merge: true,
    });
    if (document.errors[0]) throw document.errors[0];
    return document.toJS();
  } catch (error) {
    throw new Error(`${path} cannot be read as UTF-8 YAML: ${messageOf(error)}`, { cause: error });
  }
}
