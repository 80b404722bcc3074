import { describe, expect, test } from '@jest/globals';
import { charsetOf, decodeFile, decodeText } from '../../../src/domain/decode.js';

const latin1 = (text: string) => Buffer.from(text, 'latin1');

describe('decoding bytes from outside', () => {
  test('text with no declared charset is UTF-8, without its byte order mark', () => {
    expect(decodeText(Buffer.from('\ufeffMüller'), 'It')).toBe('Müller');
  });

  test.each([
    ['text/csv; charset="Windows-1252"', latin1('\x80 \x93M\xfcller\x94'), '€ “Müller”'],
    ['text/plain; charset=euc-kr', latin1('\x8c\x63'), '똠'],
    ['application/json;charset=UTF-16', Buffer.from('\ufeff"é"', 'utf16le'), '"é"'],
    ['application/json; charset=utf8mb4', Buffer.from('"é"'), '"é"'],
    ['not a type', Buffer.from('é'), 'é'],
  ])('a body of the type %s is read as it was written', (type, bytes, text) => {
    expect(decodeText(bytes, 'It', charsetOf(type))).toBe(text);
  });

  test('bytes that are not UTF-8 are refused by name, and no other charset is tried', () => {
    expect(() => decodeText(latin1('M\xfcller'), '"bills.csv"')).toThrow(
      '"bills.csv" is not valid UTF-8 text: it is in another encoding, or is not text.',
    );
  });

  test('bytes that are not in their declared charset are refused with its name', () => {
    expect(() => decodeText(latin1('\x93'), 'The reply', 'shift_jis')).toThrow('not valid SHIFT_JIS text');
  });

  test('bytes that were cut off may end within a character', () => {
    expect(decodeText(Buffer.from('aé').subarray(0, 2), 'It', undefined, { isCut: true })).toBe('a');
  });

  test.each([
    ['Windows-1252', latin1('KEY=M\xfcller')],
    ['UTF-16', Buffer.from('\ufeffKEY=1', 'utf16le')],
    ['UTF-16 with no byte order mark', Buffer.from('KEY=1', 'utf16le')],
  ])('a file in %s is refused with the cure', (_encoding, bytes) => {
    expect(() => decodeFile(bytes, '.env')).toThrow(/^\.env is not valid UTF-8 text: .* Save it as UTF-8\.$/);
  });
});
