import { fork } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import type { Recording } from '../domain/recording.js';
import type { Verification, VerifyOptions } from '../domain/verification.js';

export { ScriptedModel, call, fail, say, together } from './scripted-model.js';
export type { ScriptedReply, ScriptedRequest, ScriptedStep } from './scripted-model.js';
export {
  SCRIPTED_CODING_CLI,
  type TestService,
  type TestServiceOptions,
  startTestService,
} from './test-service.js';
export type {
  Verification,
  /** The config that a recording is verified under. */
  VerifyOptions,
};

/**
 * Does what `perdure verify` does, for a recording or the path of one.
 * @example assert.equal((await verifyRecording('test/refund.json')).difference, null);
 */
export async function verifyRecording(
  source: string | Recording,
  options?: VerifyOptions,
): Promise<Verification> {
  // It takes most of the service, which a test runner's own loader of modules may not be able to load.
  const child = fork(fileURLToPath(new URL('verify-main.js', import.meta.url)), { execArgv: [] });
  child.send([source, options ?? {}]);
  const { verification, fault } = await new Promise<{ verification?: Verification; fault?: string }>(
    (resolve) => {
      child
        .once('message', resolve)
        .once('disconnect', () => resolve({ fault: 'The verifier ended early.' }));
    },
  );
  if (!verification) throw new Error(fault);
  return verification;
}
