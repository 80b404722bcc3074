import { mkdir, readFile, rename, stat, writeFile } from 'node:fs/promises';
import { fetch } from 'undici';
import { decodeText } from '../../domain/decode.js';
import { messageOf } from '../../domain/text.js';
import { describeNetworkError } from '../../net/dispatcher.js';
import { dispatcher } from '../transport.js';
import { Catalogue, updatedPricesPath } from './catalogue.js';
import { readFeed } from './feed.js';

const TIMEOUT_MS = 60_000;

/** Reads the feed at a URL or in a file into the data folder. If it fails, the prices stay as they were. */
export async function updatePrices(
  dataDir: string,
  source: string,
): Promise<{ models: number; unread: number; date: string; isNewest: boolean }> {
  let updated;
  try {
    const { bytes, at } = /^https?:\/\//i.test(source) ? await download(source) : await readSaved(source);
    const origin = { source: source.replace(/\/\/[^/]*@/, '//'), date: at.toISOString().slice(0, 10) };
    updated = readFeed(JSON.parse(decodeText(bytes, 'it')), origin);
  } catch (error) {
    throw new Error(`The prices were not updated from ${source}: ${messageOf(error)}`, { cause: error });
  }
  // A running service reads the file as soon as it changes, so it must appear whole.
  const path = updatedPricesPath(dataDir);
  await mkdir(dataDir, { recursive: true, mode: 0o700 });
  await writeFile(`${path}.${process.pid}`, JSON.stringify(updated.list));
  await rename(`${path}.${process.pid}`, path);
  const { providers, date } = updated.list;
  const models = providers.reduce((sum, provider) => sum + provider.models.length, 0);
  return { models, unread: updated.unread, date, isNewest: date >= Catalogue.open().date };
}

async function download(url: string): Promise<{ bytes: Uint8Array; at: Date }> {
  try {
    const response = await fetch(url, { dispatcher, signal: AbortSignal.timeout(TIMEOUT_MS) });
    const bytes = await response.bytes();
    if (!response.ok) throw new Error(`it answered HTTP ${response.status}`);
    return { bytes, at: new Date() };
  } catch (error) {
    throw new Error(describeNetworkError(error), { cause: error });
  }
}

async function readSaved(path: string): Promise<{ bytes: Uint8Array; at: Date }> {
  return { bytes: await readFile(path), at: (await stat(path)).mtime };
}
