// What the tests that run a short seed have in common.
const { PERDURE_TEST_PG_BIN: postgresBin = '', PERDURE_TEST_WEED: weed = '' } = process.env;

export const programs = { postgresBin, weed };

/** Why no seed can run here, if that is so. */
export const lacks = [
  !postgresBin && 'set PERDURE_TEST_PG_BIN to the folder of PostgreSQL’s `initdb` and `postgres`',
  !weed && 'set PERDURE_TEST_WEED to SeaweedFS’s `weed` program',
  process.env.PERDURE_TEST_NO_SANDBOX,
]
  .filter(Boolean)
  .join('; ');

/** It only ends a hang: a busy machine makes the trial slower, and must not fail it. */
export const LIMIT_MS = 600_000;
