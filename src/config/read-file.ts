import { readFile } from 'node:fs/promises';
import { parseDocument, visit } from 'yaml';
import { decodeFile } from '../domain/decode.js';
import { isJsonObject } from '../domain/json.js';
import { InexactNumber, isExactNumber } from '../domain/numbers.js';
import { check } from '../domain/refusal.js';
import { messageOf } from '../domain/text.js';
import { ConfigError } from './config-error.js';
import { ConfigFile } from './schema.js';

export async function readConfigFile(path: string): Promise<ConfigFile> {
  const checked = check(ConfigFile, withPastedServers((await readYaml(path)) ?? {}));
  if (!checked.ok) throw new ConfigError(path, checked.errors);
  return checked.value;
}

/** Other clients call the section `mcpServers`. */
function withPastedServers(file: unknown): unknown {
  if (!isJsonObject(file) || !isJsonObject(file.mcpServers)) return file;
  const { mcpServers, ...rest } = file;
  return { ...rest, mcp_servers: { ...mcpServers, ...(rest.mcp_servers as object | undefined) } };
}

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
