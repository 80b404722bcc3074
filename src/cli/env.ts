import { existsSync, readFileSync } from 'node:fs';
import { parse } from 'dotenv';

const fromShell = { ...process.env };

/** The environment, over what `.env` holds now. */
export function readEnv(): NodeJS.ProcessEnv {
  return { ...(existsSync('.env') && parse(readFileSync('.env'))), ...fromShell };
}
