// Writes the prices and shutdowns that ship with Perdure, from the newest genai-prices and LiteLLM on PyPI.
// It needs Python 3.10 or later with pip, and a build.
import { execFileSync } from 'node:child_process';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { readFeed } from '../dist/src/platform/models/catalogue/update.js';
import { PriceList, Shutdowns } from '../dist/src/platform/models/catalogue/catalogue.js';

const [date] = process.argv.slice(2);
if (!PriceList.shape.date.safeParse(date).success)
  throw new Error('Give the day on which the newest genai-prices was released, such as 2030-01-31.');

const python = (...args) =>
  execFileSync('python3', args, { encoding: 'utf8', maxBuffer: 2 ** 28, stdio: ['ignore', 'pipe', 2] });

const folder = mkdtempSync(join(tmpdir(), 'perdure-catalogue-'));
try {
  python('-m', 'pip', 'install', '--quiet', '--target', folder, 'genai-prices');
  python('-m', 'pip', 'install', '--quiet', '--target', folder, '--no-deps', 'litellm');
  const { versions, feed, shutdowns } = JSON.parse(python('scripts/catalogue-sources.py', folder));

  const { list, unread } = readFeed(feed, {
    source: `genai-prices ${versions['genai-prices']}, https://github.com/pydantic/genai-prices, MIT licence, copyright Pydantic Services Inc.`,
    date,
  });
  if (unread > 0) throw new Error(`${unread} models are in a form that feed.ts cannot read.`);
  // With a line for each model, a diff shows which prices have changed.
  const lines = JSON.stringify(list).replace(/\{"ids?":/g, '\n$&');
  writeFileSync('src/platform/models/catalogue/prices.json', `${lines}\n`);

  const source = `LiteLLM ${versions.litellm}, https://github.com/BerriAI/litellm, MIT licence, copyright Berri AI`;
  const announced = Shutdowns.parse({ source, providers: shutdowns });
  writeFileSync('src/platform/models/catalogue/shutdowns.json', `${JSON.stringify(announced, null, 2)}\n`);
  console.log(`The prices are from ${list.source}\nNow run: npm test -- catalogue`);
} finally {
  rmSync(folder, { recursive: true, force: true });
}
