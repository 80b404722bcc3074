import junit, { type Builder } from 'junit-report-builder';
import { safe } from './terminal/output.js';

// The library's types describe an ES module, and it is CommonJS.
export const newJunitReport = (): Builder => (junit as unknown as Builder).newBuilder();

/** XML has no way to write most control characters, half of a surrogate pair, U+FFFE or U+FFFF. */
export const xmlText = (text: string) =>
  safe(text)
    .toWellFormed()
    .replace(/[\ufffe\uffff]/g, '\ufffd');
