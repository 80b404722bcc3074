import { existsSync, readFileSync } from 'node:fs';
import { parse } from 'dotenv';
import { overlayEnv } from '../net/proxy-settings.js';

const fromShell = { ...process.env };

/** The environment, over what `.env` holds now. */
export function readEnv(): NodeJS.ProcessEnv {
  return overlayEnv(existsSync('.env') ? parse(readFileSync('.env')) : {}, fromShell);
}
