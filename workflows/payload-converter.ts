import { type Payload, type PayloadConverter, defaultPayloadConverter } from '@temporalio/common';

const UNREADABLE = 'unreadable payload';

/** With the default converter, one signal that cannot be decoded fails every later workflow task. */
export const payloadConverter: PayloadConverter = {
  toPayload: (value) => defaultPayloadConverter.toPayload(value),
  fromPayload<T>(payload: Payload): T {
    try {
      const value = defaultPayloadConverter.fromPayload<T>(payload);
      // JSON can be nested too deeply to be written again.
      JSON.stringify(value);
      return value;
    } catch {
      return UNREADABLE as T;
    }
  },
};
