import type { VerifyOptions } from '../cli/verify-recording.js';
import type { Recording } from '../domain/recording.js';
import type { Verification } from '../recordings/verify/verify.js';

export { ScriptedModel, call, fail, say, together } from './scripted-model.js';
export type { ScriptedReply, ScriptedRequest, ScriptedStep } from './scripted-model.js';
export {
  SCRIPTED_CODING_CLI,
  type TestService,
  type TestServiceOptions,
  startTestService,
} from './test-service.js';
export type { Verification, VerifyOptions };

/** What `perdure verify` does, for a recording or the path of one. */
export async function verifyRecording(
  source: string | Recording,
  options?: VerifyOptions,
): Promise<Verification> {
  // Loaded late: it is most of the service.
  return (await import('../cli/verify-recording.js')).verifyRecording(source, options);
}
