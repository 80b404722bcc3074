import { Message } from '@a2a-js/sdk';
import { describe, expect, test } from '@jest/globals';
import { textOfResult } from '../../../src/features/remote/mcp/server.js';
import { readingOf } from '../../../src/features/sub-agents/remote/client.js';
import { PIXEL } from '../../support/pixel.js';

const said = (...texts: string[]) => texts.map((text) => ({ type: 'text', text }));
const base64 = (text: string) => Buffer.from(text, 'latin1').toString('base64');

function seen(content: object[], structuredContent?: unknown) {
  const images: Uint8Array[] = [];
  const text = textOfResult({ content, structuredContent } as never, {
    showImage: (bytes) => images.push(bytes),
  });
  return { text, images };
}

describe('an MCP result', () => {
  const rooms = { rooms: ['Alder', 'Birch'], total: 2 };

  test('shows its data after a text that only sums it up', () => {
    expect(seen(said('Found 2 rooms.'), rooms).text).toBe(`Found 2 rooms.\n${JSON.stringify(rooms)}`);
  });

  test('with no text is its data', () => {
    expect(seen([], rooms).text).toBe(JSON.stringify(rooms));
  });

  test.each([
    ['that JSON, laid out otherwise', ['{ "total": 2.0,\n "rooms": ["Alder", "Birch"] }'], rooms],
    ['a summary, and then that JSON', ['Found 2 rooms.', JSON.stringify(rooms)], rooms],
    ['that JSON within a sentence', [`Found:\n${JSON.stringify(rooms, null, 2)}`], rooms],
    ['the text that the data wraps', ['Alder'], { result: 'Alder' }],
    ['the number that the data wraps', ['2'], { result: 2 }],
    [
      'each item of the list that the data wraps',
      ['{"id": 1}', '{"id": 2}'],
      { result: [{ id: 1 }, { id: 2 }] },
    ],
  ])('does not repeat its data when its text is %s', (_title, texts, data) => {
    expect(seen(said(...texts), data).text).toBe(texts.join('\n'));
  });

  test('does not repeat a long part within its data', () => {
    const page = 'word '.repeat(100);
    expect(seen(said(page), { page, next: 2 }).text).toBe(`${page}\n{"page":"[given above]","next":2}`);
  });

  test('says what a linked resource is', () => {
    const link = {
      type: 'resource_link',
      uri: 'db://7',
      name: 'Plan',
      mimeType: 'text/csv',
      description: 'For May',
    };
    expect(seen([link]).text).toBe('[A resource: db://7 (Plan; text/csv; For May)]');
  });

  test.each([
    ['text/csv; charset=iso-8859-1', 'Müller'],
    ['text/csv', '[The file db://7 is not valid UTF-8 text: it is in another encoding, or is not text.]'],
    ['application/pdf', '[A binary resource: db://7 (application/pdf; 6 bytes)]'],
  ])('with embedded bytes of the type %s gives their text, or says why not', (mimeType, text) => {
    const resource = { uri: 'db://7', mimeType, blob: base64('M\xfcller') };
    expect(seen([{ type: 'resource', resource }]).text).toBe(text);
  });

  test('shows an embedded image', () => {
    const resource = { uri: 'db://7', blob: PIXEL.toString('base64') };
    expect(seen([{ type: 'resource', resource }])).toEqual({ text: '[An image: db://7]', images: [PIXEL] });
  });
});

describe('a remote agent’s answer', () => {
  const textOf = (...parts: object[]) => readingOf(Message.fromJSON({ messageId: 'm', parts })).text;

  test('shows its data beside its text', () => {
    expect(textOf({ text: 'Found one.' }, { data: { room: 'Alder' } })).toBe('Found one.\n{"room":"Alder"}');
  });

  test('shows a text file that it holds', () => {
    const file = { raw: base64('a,b'), filename: 'rooms.csv', mediaType: 'text/csv' };
    expect(textOf(file)).toBe('[The file rooms.csv:]\na,b');
  });
});
