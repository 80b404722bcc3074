import { type JsonObject, isJsonObject } from '../../domain/json.js';

const CONVERSE_FIELDS = new Set([
  'inferenceConfig',
  'toolConfig',
  'guardrailConfig',
  'outputConfig',
  'performanceConfig',
  'serviceTier',
  'requestMetadata',
  'projectIdentifier',
  'additionalModelResponseFieldPaths',
]);

const INFERENCE_FIELDS = new Map([
  ['temperature', 'temperature'],
  ['topP', 'topP'],
  ['top_p', 'topP'],
  ['stopSequences', 'stopSequences'],
  ['stop_sequences', 'stopSequences'],
]);

/** The SDK drops in silence any field that Converse lacks, so the rest go to the model as its own. */
export function sortParams({
  additionalModelRequestFields: given,
  ...params
}: JsonObject): Record<'converse' | 'inference' | 'native', JsonObject> {
  const converse: JsonObject = {};
  const inference: JsonObject = {};
  const native: JsonObject = isJsonObject(given) ? { ...given } : {};
  for (const [name, value] of Object.entries(params)) {
    const inferenceName = INFERENCE_FIELDS.get(name);
    if (inferenceName) inference[inferenceName] = value;
    else if (CONVERSE_FIELDS.has(name)) converse[name] = value;
    else native[name] = value;
  }
  // The budget rests on our own output cap.
  const { max_tokens: _cap, maxTokens: _sameCap, ...uncapped } = native;
  return { converse, inference, native: uncapped };
}
