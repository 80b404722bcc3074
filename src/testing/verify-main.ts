// The process that verifies one recording for `verifyRecording`.
import { once } from 'node:events';
import { verifyRecording } from '../app/verify-recording.js';
import type { Recording } from '../domain/recording.js';
import { messageOf } from '../domain/text.js';
import type { VerifyOptions } from '../domain/verification.js';

const [[source, options]] = (await once(process, 'message')) as [[string | Recording, VerifyOptions]];
const reply = await verifyRecording(source, options).then(
  (verification) => ({ verification }),
  (error: unknown) => ({ fault: messageOf(error) }),
);
process.send?.(reply, () => process.exit());
