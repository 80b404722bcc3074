import { existsSync } from 'node:fs';
import { resolve } from 'node:path';

export const CLIS_BIN = resolve(process.env.PERDURE_TEST_CLIS ?? 'test/clis', 'node_modules/.bin');

/** Nothing, if the coding CLIs can run here. */
export const whyNoClis = existsSync(`${CLIS_BIN}/claude`)
  ? process.env.PERDURE_TEST_NO_SANDBOX
  : 'run "npm install --prefix test/clis"';
