import type { Emitted } from '../domain/event.js';
import { nanosToUsd } from '../domain/money.js';
import { timestamp } from '../domain/scalars.js';
import { cutMiddle } from '../domain/text.js';
import type { WebhookEvent } from '../domain/webhook.js';
import { unpack } from '../store/stored.js';
import type { RunRow } from '../store/tables.js';

/** Receivers expect small bodies. Beyond this, they fetch the rest. */
const MAX_FIELD_CHARS = 16_000;
const MAX_QUOTED_CHARS = 1000;

export type Notified = Extract<Emitted, { type: WebhookEvent }>;

interface Circumstances {
  run: RunRow;
  now: number;
  publicUrl: string | undefined;
}

export function bodyOf(
  format: 'standard' | 'slack',
  event: Notified,
  { run, now, publicUrl }: Circumstances,
): object {
  const page = event.type === 'approval.requested' ? `approvals/${event.data.id}` : `runs/${run.id}`;
  const url = publicUrl ? `${publicUrl.replace(/\/+$/, '')}/#/${page}` : null;
  if (format === 'slack') return { text: slackText(event, run, url) };

  const fields = Object.entries<unknown>({ ...event.data });
  const omitted = fields
    .filter(([, value]) => (JSON.stringify(value)?.length ?? 0) > MAX_FIELD_CHARS)
    .map(([name]) => name);
  const kept = Object.fromEntries(fields.filter(([name]) => !omitted.includes(name)));
  const { id, tenant, agent, thread_id } = run;
  return {
    type: event.type,
    timestamp: timestamp(now),
    data: {
      run: {
        id,
        tenant,
        agent,
        thread_id,
        metadata: unpack(run.metadata),
        cost_usd: nanosToUsd(run.cost_nanos),
        unpriced: run.unpriced === 1,
      },
      ...(event.type === 'approval.requested' ? { approval: kept } : kept),
      ...{ omitted, url },
    },
  };
}

function slackText(event: Notified, run: RunRow, url: string | null): string {
  const [headline, detail] = wordsFor(event);
  const text = typeof detail === 'string' ? detail : JSON.stringify(detail);
  // In a block of code, so that a model's words can neither mention anyone nor pose as a link.
  const quoted = text && `\`\`\`${escape(cutMiddle(text, MAX_QUOTED_CHARS).replaceAll('`', 'ˋ'))}\`\`\``;
  const link = url ? `<${url}|${event.type === 'approval.requested' ? 'Decide' : 'Open the run'}>` : run.id;
  return [`*${run.agent}* ${escape(headline)}`, quoted, link].filter(Boolean).join('\n');
}

function wordsFor({ type, data }: Notified): [headline: string, detail: unknown] {
  switch (type) {
    case 'run.completed':
      return ['has finished.', data.output];
    case 'run.failed':
      return [`has failed (${data.error.code}).`, data.error.message];
    case 'run.cancelled':
      return ['was cancelled.', ''];
    case 'budget.exhausted':
      return ['has run out of budget.', data.message];
    case 'approval.requested':
      if (data.kind === 'question') return ['has a question.', data.arguments.question];
      return [
        data.kind === 'tool_call'
          ? `asks to use ${data.tool}.`
          : `cannot tell whether ${data.tool} took effect.`,
        data.calls ?? data.arguments,
      ];
  }
}

const escape = (text: string) =>
  text.replaceAll('&', '&amp;').replaceAll('<', '&lt;').replaceAll('>', '&gt;');
