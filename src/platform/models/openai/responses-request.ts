import type OpenAI from 'openai';
import { isJsonObject } from '../../../domain/json.js';
import type { Image, ModelReply } from '../../../domain/transcript.js';
import { toWireTool } from '../blocks/schemas.js';
import type { ModelCall } from '../provider.js';
import { CallWriter, GO_ON, type WireCall, isOwnReply, isPaused } from '../replay.js';
import type { ProviderSettings } from '../settings.js';
import { OutputItem, ofType, textOfMessage, textOfOutput } from './responses-reply.js';
import { dataUrl, effortFields, messageText, paramsOf, resultText, toOutputFormat } from './wire.js';

export function buildResponsesRequest(
  settings: ProviderSettings,
  call: ModelCall,
): OpenAI.Responses.ResponseCreateParamsStreaming {
  const { model, prompt } = call;
  const tools = prompt.tools.map(toWireTool).map(({ name, description, schema }) => ({
    type: 'function' as const,
    name,
    description,
    parameters: schema,
    // Unless told, this protocol makes every optional argument required.
    strict: false,
  }));
  const format = toOutputFormat(prompt.outputSchema);
  const text = isJsonObject(model.params.text) && model.params.text;
  // This is not sent as `instructions`, which GPT-6.2 and later read after the input and never cache.
  const system = prompt.instructions
    ? [{ role: 'system' as const, content: prompt.instructions.toWellFormed() }]
    : [];
  const isReasoning = model.effort !== undefined || model.params.reasoning !== undefined;
  return {
    // OpenAI sends it unasked. Other servers may not, or may refuse this for a model that does not reason.
    ...(isReasoning && settings.send_reasoning !== 'never' && { include: ['reasoning.encrypted_content'] }),
    ...paramsOf(settings, model),
    model: model.id,
    input: [...system, ...toInput(settings, call)],
    ...(tools.length > 0 && { tools }),
    ...(format && { text: { ...text, format: { type: 'json_schema', ...format } } }),
    ...effortFields(settings.effort_field === 'none' ? 'none' : 'reasoning', model),
    max_output_tokens: call.maxOutputTokens,
    store: false,
    stream: true,
  };
}

type Item = OpenAI.Responses.ResponseInputItem;

const Output = OutputItem.array();

function toInput(settings: ProviderSettings, call: ModelCall): Item[] {
  const writer = new CallWriter();
  const withImages = (text: string, images: Image[] = []) =>
    images.length === 0
      ? text
      : [
          { type: 'input_text' as const, text },
          ...images.map((image) => ({
            type: 'input_image' as const,
            image_url: dataUrl(image, call),
            detail: 'auto' as const,
          })),
        ];

  return call.prompt.transcript.flatMap((entry): Item[] => {
    if (entry.role === 'user')
      return [{ role: 'user', content: withImages(messageText(entry.text), entry.images) }];
    const { reply, results } = entry;
    const isOwn = isOwnReply(reply, call.model);
    const calls = reply.calls.map((each) => writer.write(each, isOwn));
    const output = isOwn && settings.send_reasoning !== 'never' ? replayableOutput(reply) : undefined;
    const answers = calls.map(({ id }, index): Item => ({
      type: 'function_call_output',
      call_id: id,
      output: withImages(resultText(results[index]), results[index]?.images),
    }));
    return [
      ...(output ? replay(output, calls) : retell(reply, calls)),
      ...answers,
      ...(isPaused(reply) ? [{ role: 'user' as const, content: GO_ON }] : []),
    ];
  });
}

/**
 * Reasoning is refused without the item that followed it, and that item's id without the reasoning.
 * So the items go back together or not at all, and only while they still say what the reply does.
 */
function replayableOutput(reply: ModelReply): OutputItem[] | undefined {
  const all = Output.safeParse(reply.extra?.output).data ?? [];
  const items = all.slice(0, all.findLastIndex(({ type }) => type !== 'reasoning') + 1);
  const canGoBack = ({ type, id, encrypted_content }: OutputItem) =>
    id && (type === 'reasoning' ? encrypted_content : type === 'message' || type === 'function_call');
  const isUnchanged =
    textOfOutput(items) === reply.text && ofType('function_call', items).length === reply.calls.length;
  return items.length > 0 && items.every(canGoBack) && isUnchanged ? items : undefined;
}

function replay(items: OutputItem[], calls: WireCall[]): Item[] {
  const waiting = [...calls];
  return items.map((item) => {
    const { type, id, summary, encrypted_content, phase } = item;
    if (type === 'reasoning') return { type, id, summary: summary ?? [], encrypted_content } as Item;
    const call = type === 'function_call' && waiting.shift();
    if (call) return { ...toCallItem(call), id } as Item;
    const content = [{ type: 'output_text', text: textOfMessage(item).toWellFormed(), annotations: [] }];
    return { type, id, role: 'assistant', status: 'completed', content, ...(phase && { phase }) } as Item;
  });
}

function retell(reply: ModelReply, calls: WireCall[]): Item[] {
  const hasMessage = reply.text.trim() !== '' || calls.length === 0;
  const said: Item[] = hasMessage ? [{ role: 'assistant', content: messageText(reply.text) }] : [];
  return [...said, ...calls.map(toCallItem)];
}

function toCallItem({ id, ...call }: WireCall): Item {
  return { type: 'function_call', call_id: id, ...call };
}
