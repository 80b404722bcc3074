// What hosted providers refuse beyond the shape of a request. The facts are from their SDKs and documents, and
// from the source of pydantic-ai and LiteLLM.
import assert from 'node:assert/strict';

export interface Refusal {
  status: number;
  code?: string;
  message: string;
}

/** These reason unless told not to. */
const REASONS_BY_DEFAULT = /^gpt-(5\.6|6)/;
const SHUT_DOWN = /^(gpt-5(-mini|-nano)?|gpt-4|gpt-3\.5-turbo|o[134](-mini)?)$/;

/** OpenAI's answer to a well-formed request that it will not serve. A client may get past these. */
export function refusalByOpenAi(api: 'chat' | 'responses', body: any): Refusal | undefined {
  const { model, tools, reasoning_effort: effort } = body;
  if (SHUT_DOWN.test(model)) {
    const message = `The requested model '${model}' does not exist.`;
    return { status: api === 'chat' ? 404 : 400, code: 'model_not_found', message };
  }
  const reasons =
    effort === undefined
      ? REASONS_BY_DEFAULT.test(model)
      : /^gpt-(5\.[4-9]|6)/.test(model) && effort !== 'none';
  if (api !== 'chat' || !tools || !reasons) return undefined;
  return {
    status: 400,
    message: `Function tools with reasoning_effort are not supported for ${model} in /v1/chat/completions. To use function tools, use /v1/responses or set reasoning_effort to 'none'.`,
  };
}

/** What OpenAI and Anthropic both refuse in a tool's schema. */
export function assertUsableSchema(schema: any): void {
  assert.equal(schema.type, 'object', 'a tool’s schema must be an object');
  for (const keyword of ['anyOf', 'oneOf', 'allOf', 'enum', 'not'])
    assert(!(keyword in schema), `a tool’s schema may not have ${keyword} at the top`);
}

/** Only Claude takes markers, and at most four. */
export function assertValidCacheMarkers(body: any): void {
  const markers = JSON.stringify(body.messages).match(/"cache_control":\{/g)?.length ?? 0;
  assert(markers === 0 || /claude/.test(body.model), 'unknown parameter: cache_control');
  assert(markers <= 4, 'at most 4 cache markers');
}

/** The strictest of the providers' limits on the images of one request, each given in base64. */
export async function assertUsableImages(images: { type: string; data: string }[]): Promise<void> {
  if (images.length === 0) return;
  const { default: sharp } = await import('sharp');
  assert(images.length <= 100, 'too many images');
  assert(images.reduce((sum, { data }) => sum + data.length, 0) <= 20e6, 'the request is too large');
  const maxSide = images.length > 20 ? 2000 : 8000;
  for (const { type, data } of new Map(images.map((image) => [image.data, image])).values()) {
    assert(data.length <= 5 * 2 ** 20, 'an image exceeds 5 MB');
    const image = sharp(Buffer.from(data, 'base64'), { failOn: 'error' });
    const { format, width, height, pages = 1 } = await image.metadata();
    assert.equal(type, `image/${format}`, 'an image does not match its media type');
    assert.equal(pages, 1, 'an image is animated');
    assert(Math.max(width, height) <= maxSide, `an image's dimensions exceed ${maxSide} pixels`);
    await image.raw().toBuffer();
  }
}
