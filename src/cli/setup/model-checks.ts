// What `perdure doctor` says about models.
import { count, duration, usd } from '../../client/format.js';
import type { Config } from '../../config/config.js';
import type { AgentDefinition } from '../../domain/definition.js';
import { cureForSmallWindow, fitsWindow } from '../../models/local-window.js';
import type { ProbeResult } from '../../models/probe.js';
import { planCall } from '../../runs/prompt.js';

/** What is well, or what is worth a warning. What is wrong is thrown. */
export type Finding = string | { warning: string };

const DAY_MS = 24 * 3_600_000;
/** New models come out about this often. */
const STALE_AFTER_DAYS = 30;
/** Ollama must load a model before it can say, which takes a while for a large one. */
const WINDOW_TIMEOUT_MS = 120_000;

export function checkPrices({ catalogue }: Pick<Config, 'catalogue'>, now = Date.now()): Finding {
  const days = Math.max(0, Math.floor((now - Date.parse(catalogue.date)) / DAY_MS));
  const age = `from ${catalogue.date}, ${count(days, 'day')} old`;
  return days > STALE_AFTER_DAYS ? { warning: `${age}. \`perdure models update\` fetches the newest.` } : age;
}

/** Holds an agent's first request, with a short task, against the window of its model and of each fallback. */
export async function checkWindows(config: Config, agent: AgentDefinition): Promise<Finding> {
  const lines: string[] = [];
  let isDoubtful = false;
  for (const model of [agent.model, ...agent.fallbacks]) {
    const served = await config
      .provider(model.provider)
      .servedWindow?.(model.id, AbortSignal.timeout(WINDOW_TIMEOUT_MS));
    const window = served ?? model.context_window;
    const history = { transcript: [{ role: 'user' as const, text: 'Say hello.', isTask: true }] };
    const call = planCall(agent, { ...model, context_window: null }, history, {}, []);
    const tokens = Math.ceil(call.likelyInputTokens);
    const needs = `${agent.name} starts with about ${count(tokens, 'token')}, not counting skills or servers' tools`;
    const has = `${model.name} has ${window === null ? 'an unknown window' : `a window of ${window.toLocaleString('en')}`}`;
    const settings = config.connectionOf(model.provider);
    const cure =
      (served && settings && cureForSmallWindow(settings)) || 'Give it fewer tools, or another model.';
    if (window !== null && !fitsWindow(tokens, model.max_output_tokens, window))
      throw new Error(`${needs}, and ${has}. ${cure}`);
    // With less than half of the window free, the run would need a summary every few turns.
    const isTight = window !== null && tokens > window / 2;
    isDoubtful ||= isTight;
    lines.push(`${needs}; ${has}${isTight ? `, which leaves little room for work. ${cure}` : ''}`);
  }
  return isDoubtful ? { warning: lines.join('\n') } : lines.join('\n');
}

export function checkProbe({ model, ms, cost_usd, error }: ProbeResult): Finding {
  if (error) throw new Error(`${model}: ${error.code}: ${error.message}`);
  return `${model} answered in ${duration(ms)}${cost_usd === null ? '' : `, for ${usd(cost_usd)}`}`;
}
