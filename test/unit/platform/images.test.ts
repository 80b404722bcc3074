import { describe, expect, test } from '@jest/globals';
import fc from 'fast-check';
import sharp from 'sharp';
import { type Image, type TranscriptEntry, imagesOf } from '../../../src/domain/transcript.js';
import { mostTokens, sizeOf } from '../../../src/kernel/journal/size.js';
import { showTranscript } from '../../../src/kernel/model/shown.js';
import { type FittedImage, fitImage, imageTypeOf } from '../../../src/platform/models/images.js';
import { SEEDED } from '../../support/model-arbitraries.js';
import { turn, user } from '../../support/model-calls.js';
import { noise, plain } from '../../support/pictures.js';
import { assertUsableImages } from '../../support/provider-rules.js';

async function fitted(bytes: Buffer, among?: number): Promise<FittedImage> {
  const image = await fitImage(bytes, among);
  if (typeof image === 'string') throw new Error(image);
  await assertUsableImages([{ type: imageTypeOf(image.bytes)!, data: image.bytes.toString('base64') }]);
  return image;
}

describe('an image that comes in', () => {
  test('is kept byte for byte if every provider takes it', async () => {
    const bytes = await plain(640, 480).jpeg().toBuffer();
    const image = await fitted(bytes);
    expect(image.bytes.equals(bytes)).toBe(true);
    expect(image).toMatchObject({ width: 640, height: 480 });
  });

  test('is scaled down if it is 9,000 pixels tall', async () => {
    const image = await fitted(await plain(900, 9000).png().toBuffer());
    expect(image).toMatchObject({ width: 200, height: 2000, scaledFrom: '900×9000' });
  });

  test('is compressed if it is too large to send', async () => {
    const bytes = await noise(1300, 1300).png({ compressionLevel: 0 }).toBuffer();
    expect(bytes.length).toBeGreaterThan(5e6);
    expect((await fitted(bytes)).bytes.length).toBeLessThan(3.75e6);
  });

  test('is made small enough to share one request with 19 others', async () => {
    const bytes = await noise(600, 600).png({ compressionLevel: 0 }).toBuffer();
    expect((await fitted(bytes, 20)).bytes.length).toBeLessThanOrEqual(600_000);
  });

  test('is turned upright if a phone only noted its rotation', async () => {
    const bytes = await plain(40, 20).withMetadata({ orientation: 6 }).jpeg().toBuffer();
    expect(await sharp((await fitted(bytes)).bytes).metadata()).toMatchObject({ width: 20, height: 40 });
  });

  test.each(['gif', 'webp'] as const)('becomes a still PNG if it is an animated %s', async (format) => {
    const frames = await Promise.all([0, 250].map((shade) => plain(8, 8, shade).png().toBuffer()));
    const image = await fitted(
      await sharp(frames, { join: { animated: true } })
        .toFormat(format)
        .toBuffer(),
    );
    expect(imageTypeOf(image.bytes)).toBe('image/png');
    expect(image).toMatchObject({ width: 8, height: 8 });
  });

  test.each(['png', 'jpeg', 'webp'] as const)(
    'is refused if it is a %s that is cut short',
    async (format) => {
      const whole = await noise(200, 200).toFormat(format).toBuffer();
      expect(await fitImage(whole.subarray(0, whole.length / 2))).toMatch(/^it is damaged or cut short/);
    },
  );

  test('is refused, without being decoded, if it claims a huge size', async () => {
    const bytes = await plain(16, 16).jpeg().toBuffer();
    const frameHeader = bytes.indexOf(Buffer.from([0xff, 0xc0]));
    for (const offset of [5, 7]) bytes.writeUInt16BE(30_000, frameHeader + offset);
    expect(await fitImage(bytes)).toBe('it has 30000×30000 pixels, and an image may have 64 million');
  });
});

const imageOf = (hash: string, side = 16, bytes = 100): Image => ({
  media_type: 'image/png',
  hash,
  size: { width: side, height: side, bytes },
});
const showing = (...images: Image[]) => turn({ calls: ['c'] }, [{ text: 'ok', isError: false, images }]);
const hashesIn = (transcript: TranscriptEntry[]) => transcript.flatMap(imagesOf).map(({ hash }) => hash);
const sizeWith = (transcript: TranscriptEntry[], withheld = 0) =>
  sizeOf({ instructions: '', tools: [], transcript }, withheld);

describe('the tokens that are reserved for an image', () => {
  const boundFor = (image: Image, modelId?: string) =>
    mostTokens(sizeWith([user('x', [image])]), undefined, modelId) -
    mostTokens(sizeWith([user('x')]), undefined);

  test('are few for a tiny one', () => {
    expect(boundFor(imageOf('a'))).toBeLessThan(3000);
  });

  test('are no fewer than Claude, OpenAI or Mistral would count', () => {
    const side = fc.integer({ min: 1, max: 2000 });
    const property = fc.property(side, side, (width, height) => {
      const patches = (pixels: number) => Math.ceil(width / pixels) * Math.ceil(height / pixels);
      const counted = [patches(28), patches(32) * 2.46, 85 + 170 * 8, patches(16) + Math.ceil(height / 16)];
      const bound = boundFor({ media_type: 'image/png', hash: 'a', size: { width, height, bytes: 1 } });
      expect(bound).toBeGreaterThanOrEqual(Math.max(...counted));
    });
    fc.assert(property, SEEDED);
  });

  test('are the most that any image takes if its size is unknown, or the model is gpt-4o-mini', () => {
    expect(boundFor({ media_type: 'image/png', hash: 'a' })).toBeGreaterThanOrEqual(50_000);
    expect(boundFor(imageOf('a'), 'gpt-4o-mini')).toBeGreaterThanOrEqual(50_000);
  });

  test('are counted anew once an earlier one has been left out', () => {
    const measured = { ...sizeWith([user('x', [imageOf('a', 2000)])]), tokens: 10 };
    const next = sizeWith([user('x'.repeat(500)), showing(imageOf('b', 2000))], 1);
    expect(mostTokens(next, measured)).toBe(mostTokens(next, undefined));
  });
});

describe('a request', () => {
  const model = { images: true, max_images: 4 };
  const shots = (count: number, bytes?: number) =>
    Array.from({ length: count }, (_, n) => showing(imageOf(`s${n}`, 16, bytes)));

  test('with too many images drops the oldest in a batch, keeps the task’s, and says so', () => {
    const task: TranscriptEntry = { role: 'user', text: 'task', images: [imageOf('given')], isTask: true };
    const { transcript } = showTranscript([task, ...shots(5)], model);
    expect(hashesIn(transcript)).toEqual(['given', 's3', 's4']);
    expect(transcript[1]).toMatchObject({ results: [{ text: expect.stringContaining('no longer shown') }] });
  });

  test('keeps under a limit on bytes too', () => {
    expect(hashesIn(showTranscript(shots(4, 3_500_000), { images: true }).transcript)).toEqual(['s3']);
  });

  test('never holds too many, always shows a new one, and changes its start only as `withheld` changes', () => {
    const property = fc.property(fc.array(fc.nat(6), { minLength: 1, maxLength: 30 }), (counts) => {
      const whole = counts.map((count, n) =>
        showing(...Array.from({ length: count }, (_, k) => imageOf(`${n}.${k}`))),
      );
      const [before, now] = [showTranscript(whole.slice(0, -1), model), showTranscript(whole, model)];
      expect(hashesIn(now.transcript).length).toBeLessThanOrEqual(4);
      expect(hashesIn(now.transcript.slice(-1)).length).toBe(Math.min(4, counts.at(-1)!));
      if (now.withheld === before.withheld) expect(now.transcript.slice(0, -1)).toEqual(before.transcript);
    });
    fc.assert(property, SEEDED);
  });
});
