import { expect, test } from '@jest/globals';
import { parseTraceParent } from '../../../src/features/telemetry/trace-parent.js';

const [traceId, spanId] = ['ab'.repeat(16), 'cd'.repeat(8)];

test.each([
  ['version 00', `00-${traceId}-${spanId}-01`],
  ['a later version with more fields', `01-${traceId}-${spanId}-01-more`],
])('a traceparent of %s is read', (_name, header) => {
  expect(parseTraceParent(header)).toEqual({ traceId, spanId, traceFlags: 1 });
});

test.each([
  ['version ff', `ff-${traceId}-${spanId}-01`],
  ['more fields in version 00', `00-${traceId}-${spanId}-01-`],
  ['a trace id of zeros', `00-${'0'.repeat(32)}-${spanId}-01`],
  ['a span id of zeros', `00-${traceId}-${'0'.repeat(16)}-01`],
  ['capital letters', `00-${traceId.toUpperCase()}-${spanId}-01`],
  ['no flags', `00-${traceId}-${spanId}`],
])('a traceparent with %s is ignored', (_name, header) => {
  expect(parseTraceParent(header)).toBeUndefined();
});
