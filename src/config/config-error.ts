import { type FieldError, describeFields } from '../domain/refusal.js';

export class ConfigError extends Error {
  constructor(source: string, faults: FieldError[]) {
    super(
      [`${source} is not valid:`, ...[...new Set(describeFields(faults))].map((line) => `  ${line}`)].join(
        '\n',
      ),
    );
  }
}
