import { describe, test } from '@jest/globals';

/** Skips, saying why, on a machine that lacks something. Under PERDURE_TEST_REQUIRE_ALL it fails instead. */
export function describeUnless(lack: string | undefined, name: string, body: () => void): void {
  if (!lack) return describe(name, body);
  if (!process.env.PERDURE_TEST_REQUIRE_ALL) return test.skip(`${name}: ${lack}`, () => {});
  test(name, () => {
    throw new Error(`These tests may not be skipped: ${lack}`);
  });
}

export function describeWithSandbox(name: string, body: () => void): void {
  describeUnless(process.env.PERDURE_TEST_NO_SANDBOX, name, body);
}

const isSkipping = process.env.PERDURE_TEST_NO_SANDBOX && !process.env.PERDURE_TEST_REQUIRE_ALL;

/** For a test among others that need none. The tests of the sandbox itself say why it is skipped. */
export const testWithSandbox = isSkipping ? test.skip : test;

export function describeWithS3(name: string, body: () => void): void {
  describeUnless(
    process.env.PERDURE_TEST_WEED ? undefined : 'set PERDURE_TEST_WEED to SeaweedFS’s `weed` program',
    name,
    body,
  );
}
