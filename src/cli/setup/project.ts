// The files of a first TypeScript project: an agent, a tool and a test.
import { PACKAGE_DIR } from '../../platform/service/process.js';

const TEST = `import assert from 'node:assert/strict';
import { test } from 'node:test';
import { call, say, startTestService } from 'perdure/testing';
import app, { refunds } from './agents.js';

test('a refund is made only once it is approved', async (t) => {
  const service = await startTestService({ config: 'perdure.yaml', app });
  t.after(() => service.stop());
  service.model.script(call('refund', { order: 'A-7', amount: 20 }), say('{"refunded": true}'));

  const run = await service.run({ agent: 'default', input: 'Refund $20 of order A-7' });
  assert.deepEqual(run.waiting_for, ['approval']);
  assert.deepEqual(refunds, []);

  const { output } = await service.decide(run, { decision: 'approve' });
  assert.equal(output?.refunded, true);
  assert.deepEqual(refunds, [{ order: 'A-7', amount: 20 }]);
});
`;

function agentsFile(model: string, budget: string): string {
  return `import { createApp, defineAgent, defineTool, z } from 'perdure';

/** Stands for your own database. */
export const refunds: { order: string; amount: number }[] = [];

// A tool that does not declare its \`effect\` is taken to act outside, so each call needs an approval.
const refund = defineTool({
  description: 'Refund an order',
  parameters: z.object({ order: z.string(), amount: z.number().positive() }),
  run({ order, amount }) {
    refunds.push({ order, amount });
    return \`Refunded \${amount} of order \${order}.\`;
  },
});

const support = defineAgent({
  model: ${JSON.stringify(model)},
  instructions: 'Help the customer with their order.',
  tools: ['refund'],
  output_schema: z.object({ refunded: z.boolean() }),
  budget: { ${budget} },
});

export default createApp({ agents: { default: support }, tools: { refund } });
`;
}

const json = (value: object) => `${JSON.stringify(value, null, 2)}\n`;

/** By file name. `hasPrice` says whether the model can have a cap in dollars. */
export function projectFiles(model: string, hasPrice: boolean): Record<string, string> {
  return {
    'perdure.yaml':
      '# yaml-language-server: $schema=./node_modules/perdure/perdure.schema.json\n' +
      '# The service runs this app, and loads it again when it is saved.\napps:\n  local: { path: ./agents.ts }\n',
    'agents.ts': agentsFile(model, hasPrice ? 'max_usd: 1' : 'max_turns: 60'),
    'agents.test.ts': TEST,
    'tsconfig.json': json({
      compilerOptions: {
        module: 'nodenext',
        target: 'es2023',
        strict: true,
        skipLibCheck: true,
        noEmit: true,
      },
    }),
    'package.json': json({
      private: true,
      type: 'module',
      scripts: { start: 'perdure serve', test: 'tsc && tsx --test agents.test.ts' },
      dependencies: { perdure: `file:${PACKAGE_DIR}` },
      devDependencies: { '@types/node': '^20.19.0', tsx: '^4.20.0', typescript: '^5.9.0' },
    }),
  };
}
