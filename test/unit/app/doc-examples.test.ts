import { readFileSync } from 'node:fs';
import { expect, test } from '@jest/globals';
import { parse } from 'yaml';
import { blocksIn } from '../../support/docs.js';
import { useCleanup } from '../../support/hooks.js';
import { load } from '../../support/in-process.js';
import { type Outside, configFor } from '../../support/outside.js';

const defer = useCleanup();
const env = {
  MODEL_KEY: 'a-model-key',
  WEBHOOK_SECRET: `whsec_${Buffer.alloc(32, 1).toString('base64')}`,
  SLACK_WEBHOOK_URL: 'https://slack.example.com/hook',
  SLACK_BOT_TOKEN: 'xoxb-a-token',
  SLACK_SIGNING_SECRET: 'a-signing-secret',
  GITHUB_HOOK_SECRET: 'a-secret-for-the-hook',
};

/** A config with the tools, agents and secrets that the examples name without declaring them. */
function surroundings(): any {
  const config: any = configFor({ url: 'http://127.0.0.1:9' } as Outside);
  const payment = { ...config.tools.pay, parameters: { type: 'object', properties: { amount: {} } } };
  Object.assign(config.tools, { send_email: payment, send_invoice: payment, refund: payment });
  config.agents.triage = { model: 'small' };
  config.secrets = { github_hook: { env: 'GITHUB_HOOK_SECRET' } };
  return config;
}

const examples = ['waits', 'outages', 'limits', 'webhooks', 'remote-approvals'].flatMap((page) =>
  blocksIn(`guides/${page}`, 'yaml').map((block, index) => ({ page, number: index + 1, block })),
);

test.each(examples)('example $number of $page.md is a valid config', async ({ block }) => {
  const config = surroundings();
  for (const [key, value] of Object.entries(parse(block)))
    config[key] = typeof value === 'object' ? { ...config[key], ...value } : value;
  await expect(load(defer, config, { env })).resolves.toBeDefined();
});

test.each([
  ['nestjs', 0, 'nest-shop/src/support.ts'],
  ['nestjs', 1, 'nest-shop/src/app.module.ts'],
  ['nestjs', 2, 'nest-shop/src/app.module.spec.ts'],
  ['temporal', 0, 'temporal-workflow/src/workflows.ts'],
])('%s.md shows as its block %i what examples/%s runs', (page, index, file) => {
  expect(blocksIn(`guides/${page}`, 'ts')[index]).toBe(readFileSync(`examples/${file}`, 'utf8'));
});
