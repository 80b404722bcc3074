// Which description of an app at a URL the config goes by: today's if it is sound, and else the last good one.
import { mkdir, readFile, rename, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { z } from 'zod';
import { messageOf } from '../../domain/text.js';
import type { Loading } from '../shared/settings.js';
import type { AppLink } from './link.js';
import { askForDescription } from './tools.js';

const ANSWER_LIMIT_MS = 10_000;

const Saved = z.object({ url: z.string(), text: z.string() });

/** Returns nothing if the app has never given a good one. The config is loaded again when the app's changes. */
export async function chooseDescription(
  { name, url, link }: { name: string; url: string; link: AppLink },
  { dataDir, attach, mayTry, report, log }: Loading,
): Promise<unknown> {
  const file = join(dataDir, 'apps', `${name}.json`);
  const ask = async () =>
    JSON.stringify(
      await askForDescription(link, ANSWER_LIMIT_MS, `It did not answer within ${ANSWER_LIMIT_MS / 1000} s.`),
    );
  const lastGood = await readSaved(file, url);
  const today = await ask().catch((error: unknown) => {
    const meanwhile = lastGood
      ? 'Its last good description stays.'
      : 'Its agents and tools are not known yet.';
    report(`apps.${name}: ${messageOf(error)} ${meanwhile}`);
    return undefined;
  });
  const isNew = today !== undefined && today !== lastGood && mayTry(`apps.${name}`);
  attach({
    hasChanged: () =>
      ask().then(
        (now) => now !== today,
        () => false,
      ),
    async onLoaded() {
      if (!isNew) return;
      await save(file, { url, text: today }).catch((error: unknown) =>
        log.warn({ app: name, cause: messageOf(error) }, 'could not keep an app’s description'),
      );
    },
  });
  const chosen = isNew ? today : lastGood;
  return chosen === undefined ? undefined : JSON.parse(chosen);
}

async function readSaved(file: string, url: string): Promise<string | undefined> {
  try {
    const saved = Saved.parse(JSON.parse(await readFile(file, 'utf8')));
    return saved.url === url ? saved.text : undefined;
  } catch {
    // The app can always be asked again.
    return undefined;
  }
}

async function save(file: string, saved: z.infer<typeof Saved>): Promise<void> {
  await mkdir(dirname(file), { recursive: true, mode: 0o700 });
  await writeFile(`${file}.new`, JSON.stringify(saved), { mode: 0o600, flush: true });
  await rename(`${file}.new`, file);
}
