// Slack, as its documentation and its SDKs describe it: two methods of the Web API, and the pressing of buttons.
import { createHmac } from 'node:crypto';
import { once } from 'node:events';
import { type IncomingMessage, type ServerResponse, createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { text as readText } from 'node:stream/consumers';
import { z } from 'zod';
import { until } from './until.js';

export const BOT_TOKEN = 'xoxb-test-token-000111222';
export const SIGNING_SECRET = 'test-signing-secret-333444555';

const plain = (max: number) =>
  z.strictObject({ type: z.literal('plain_text'), text: z.string().min(1).max(max) });
const Id = z.string().max(255);
const Text = z.strictObject({
  type: z.literal('text'),
  text: z.string().min(1),
  style: z.strictObject({ bold: z.boolean() }).optional(),
});
const Link = z.strictObject({ type: z.literal('link'), url: z.url(), text: z.string().optional() });
const DateText = z.strictObject({
  type: z.literal('date'),
  timestamp: z.int(),
  format: z.string(),
  fallback: z.string().optional(),
});
const Button = z.strictObject({
  type: z.literal('button'),
  action_id: Id,
  text: plain(75),
  value: z.string().max(2000).optional(),
  style: z.enum(['primary', 'danger']).optional(),
  confirm: z
    .strictObject({ title: plain(100), text: plain(300), confirm: plain(30), deny: plain(30) })
    .optional(),
});

/** Only the blocks that take no markup, so a message with any other kind is refused. */
const Blocks = z
  .array(
    z.union([
      z.strictObject({ type: z.literal('divider') }),
      z.strictObject({
        type: z.literal('rich_text'),
        elements: z.array(
          z.union([
            z.strictObject({
              type: z.enum(['rich_text_section', 'rich_text_quote']),
              elements: z.array(z.union([Text, Link, DateText])),
            }),
            z.strictObject({
              type: z.literal('rich_text_preformatted'),
              elements: z.array(z.union([Text, Link])),
            }),
          ]),
        ),
      }),
      z.strictObject({
        type: z.literal('input'),
        block_id: Id,
        label: plain(2000),
        optional: z.boolean().optional(),
        element: z.strictObject({
          type: z.literal('plain_text_input'),
          action_id: Id,
          multiline: z.boolean().optional(),
        }),
      }),
      z.strictObject({ type: z.literal('actions'), elements: z.array(Button).min(1).max(25) }),
    ]),
  )
  .max(50);

export class Message {
  constructor(
    readonly channel: string,
    readonly ts: string,
    /** The fields of the latest post or update. */
    public fields: any,
  ) {}

  get elements(): any[] {
    const richText = this.fields.blocks.filter(({ type }: any) => type === 'rich_text');
    return richText.flatMap((block: any) => block.elements.flatMap((part: any) => part.elements));
  }

  /** What a person reads in it. */
  get text(): string {
    return this.elements.map((element) => element.text ?? element.fallback).join('\n');
  }

  get buttons(): any[] {
    return this.fields.blocks.find(({ type }: any) => type === 'actions')?.elements ?? [];
  }

  get labels(): string[] {
    return this.buttons.map(({ text }) => text.text);
  }

  /** As a client that has not yet heard of later updates has it. */
  copy(): Message {
    return new Message(this.channel, this.ts, this.fields);
  }
}

/** An answer in place of Slack's own. With `lost`, the call is carried out and the connection is then cut. */
type Fault = { status: number; headers?: Record<string, string>; body?: object } | 'lost';

export class Slack {
  url = '';
  messages: Message[] = [];
  /** The channels that the app has been invited to. */
  channels = new Set<string>();
  calls: { method: string; at: number; fields: any }[] = [];
  /** Requests that Slack would have refused. Tests end by asserting that there are none. */
  complaints: string[] = [];
  intercept: ((method: string, fields: any) => Fault | undefined | Promise<Fault | undefined>) | undefined;
  /** By `response_url`. */
  #replies: any[][] = [];
  #server = createServer((request, response) => void this.#serve(request, response));

  async start(): Promise<void> {
    await once(this.#server.listen(0, '127.0.0.1'), 'listening');
    this.url = `http://127.0.0.1:${(this.#server.address() as AddressInfo).port}`;
  }

  stop(): void {
    this.#server.close().closeAllConnections();
  }

  about({ id }: { id: string }): Message[] {
    return this.messages.filter(({ fields }) => JSON.stringify(fields).includes(id));
  }

  messageAbout(approval: { id: string }): Promise<Message> {
    return until(`a message about ${approval.id}`, () => this.about(approval)[0]);
  }

  /** Sends the service what Slack does when `user` presses a button, after typing `typed` into the message's field. */
  async press(
    serviceUrl: string,
    message: Message,
    label: string,
    options: { user: string; typed?: string; secret?: string; ageS?: number; edit?: (payload: any) => void },
  ) {
    const { user, typed = null, secret = SIGNING_SECRET, ageS = 0, edit } = options;
    const button = message.buttons.find(({ text }) => text.text === label);
    if (!button) throw new Error(`The message has no button "${label}", but: ${message.labels}`);
    const input = message.fields.blocks.find(({ type }: any) => type === 'input');
    const replies: any[] = [];
    const { channel, ts } = message;
    const payload = {
      type: 'block_actions',
      user: { id: user, username: user.slice(2).toLowerCase(), team_id: 'T0TEAM' },
      api_app_id: 'A0APP',
      container: { type: 'message', message_ts: ts, channel_id: channel, is_ephemeral: false },
      trigger_id: '1.2.abc',
      team: { id: 'T0TEAM', domain: 'example' },
      channel: { id: channel, name: 'approvals' },
      message: { type: 'message', ts, text: message.fields.text, blocks: message.fields.blocks },
      state: {
        values: {
          [input.block_id]: { [input.element.action_id]: { type: 'plain_text_input', value: typed } },
        },
      },
      response_url: `${this.url}/actions/${this.#replies.push(replies) - 1}`,
      actions: [{ ...button, block_id: 'a1B2c', action_ts: '1700000000.000001' }],
    };
    edit?.(payload);
    const body = new URLSearchParams({ payload: JSON.stringify(payload) }).toString();
    const time = String(Math.floor(Date.now() / 1000) - ageS);
    const { status } = await fetch(`${serviceUrl}/v1/slack/interactions`, {
      method: 'POST',
      headers: {
        'content-type': 'application/x-www-form-urlencoded',
        'x-slack-request-timestamp': time,
        'x-slack-signature': `v0=${createHmac('sha256', secret).update(`v0:${time}:${body}`).digest('hex')}`,
      },
      body,
    });
    const told = async (): Promise<string> => (await until('a reply to the click', () => replies[0])).text;
    return { status, replies, told };
  }

  async #serve(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const fields = JSON.parse(await readText(request));
    const [, area, name = ''] = request.url!.split('/');
    const answer = (body: object, status = 200, headers = {}) =>
      void response
        .writeHead(status, { 'content-type': 'application/json', ...headers })
        .end(JSON.stringify(body));
    if (area === 'actions') {
      if (fields.replace_original !== false || fields.response_type !== 'ephemeral')
        this.complaints.push('a reply to a click would be seen by everyone');
      this.#replies[Number(name)]!.push(fields);
      return answer({ ok: true });
    }
    this.calls.push({ method: name, at: Date.now(), fields });
    const fault = await this.intercept?.(name, fields);
    if (fault && fault !== 'lost') return answer(fault.body ?? {}, fault.status, fault.headers);
    const result = this.#call(name, fields, request.headers.authorization);
    if (fault) response.destroy();
    else answer(typeof result === 'string' ? { ok: false, error: result } : { ok: true, ...result });
  }

  /** Returns the code of an error, or the reply's fields. */
  #call(method: string, fields: any, authorization: string | undefined): string | object {
    const { channel, ts, blocks, text } = fields;
    const complain = (error: string, detail = '') => (this.complaints.push(`${error} ${detail}`), error);
    if (authorization !== `Bearer ${BOT_TOKEN}`) return complain('invalid_auth');
    if (!this.channels.has(channel)) return 'not_in_channel';
    const checked = Blocks.safeParse(blocks);
    if (!checked.success) return complain('invalid_blocks', checked.error.message);
    // Slack does not document this limit. Its users meet it at about 13,000 characters.
    if (JSON.stringify(blocks).length > 12_000) return complain('msg_blocks_too_long');
    if (text.length > 4000) return complain('msg_too_long');
    if (method === 'chat.postMessage') {
      const message = new Message(
        channel,
        `1700000000.${String(this.messages.length).padStart(6, '0')}`,
        fields,
      );
      this.messages.push(message);
      return { channel, ts: message.ts };
    }
    if (method !== 'chat.update') return complain('unknown_method');
    const message = this.messages.find((each) => each.channel === channel && each.ts === ts);
    if (!message) return 'message_not_found';
    message.fields = fields;
    return { channel, ts };
  }
}
