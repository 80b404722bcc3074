import { readFileSync, statSync } from 'node:fs';
import { parse } from 'dotenv';
import { decodeFile } from '../domain/decode.js';
import { overlayEnv } from '../platform/net/proxy-settings.js';

const fromShell = { ...process.env };

/** The environment, over what `.env` holds now. */
export function readEnv(): NodeJS.ProcessEnv {
  // A folder of that name is a Python environment.
  const isPresent = statSync('.env', { throwIfNoEntry: false })?.isDirectory() === false;
  return overlayEnv(isPresent ? parse(decodeFile(readFileSync('.env'), '.env')) : {}, fromShell);
}
