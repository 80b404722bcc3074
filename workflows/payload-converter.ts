import { type Payload, type PayloadConverter, defaultPayloadConverter } from '@temporalio/common';
import { fitsDepth } from '../src/domain/depth.js';

const UNREADABLE = 'unreadable payload';

/** With the default converter, one signal that cannot be decoded fails every later workflow task. */
export const payloadConverter: PayloadConverter = {
  toPayload: (value) => defaultPayloadConverter.toPayload(value),
  fromPayload<T>(payload: Payload): T {
    try {
      const value = defaultPayloadConverter.fromPayload<T>(payload);
      return (fitsDepth(value) ? value : UNREADABLE) as T;
    } catch {
      return UNREADABLE as T;
    }
  },
};
