import type { VerifyOptions } from '../app/verify-recording.js';
import type { Recording } from '../domain/recording.js';
import type { Verification } from '../features/recordings/verify/verify.js';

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
  // Loaded late: it is most of the service.
  return (await import('../app/verify-recording.js')).verifyRecording(source, options);
}
