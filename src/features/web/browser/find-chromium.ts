import which from 'which';
import type { Config } from '../../../kernel/index.js';
import { webSettings } from '../settings.js';

const USUAL = [
  'chromium',
  'chromium-browser',
  'google-chrome',
  'google-chrome-stable',
  '/Applications/Chromium.app/Contents/MacOS/Chromium',
  '/Applications/Google Chrome.app/Contents/MacOS/Google Chrome',
];

export function findChromium({ env }: { env: NodeJS.ProcessEnv }, named?: string): string | undefined {
  // Given an empty path, `which` would search this process's own.
  const options = { path: env.PATH || '/nonexistent', nothrow: true } as const;
  for (const name of named ? [named] : USUAL) {
    const found = which.sync(name, options);
    if (found) return found;
  }
  return undefined;
}

export const chromiumOf = (config: Config) => findChromium(config.secrets, webSettings.of(config).chromium);

export function describeMissing(config: Config): string {
  const web = webSettings.of(config);
  return web.chromium
    ? `web.chromium: "${web.chromium}" is not a program that can be run. Set it to the path of Chromium or Chrome.`
    : 'Chromium was not found: install it (on Debian, `apt install chromium`), or set web.chromium to its path.';
}
