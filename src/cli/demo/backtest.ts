// Shows a backtest catching a bad change of prompt, on a scratch service with a scripted model.
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { mkdtemp, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { stringify } from 'yaml';
import { removeTree } from '../../platform/workspace/disk.js';
import { count, usd } from '../../sdk/client/format.js';
import { Perdure } from '../../sdk/client/index.js';
import { candidateOf, readCandidateFile } from '../backtest/candidate.js';
import { carryOut } from '../backtest/start.js';
import { type Launched, launchService } from '../launch.js';
import { EXIT, moment } from '../options.js';
import { note, print } from '../terminal/output.js';
import { type Shop, openShop } from './shop.js';
import { TICKETS, type Ticket } from './tickets.js';

const AGENT = 'support';
const DEPLOYED = 'If an item is damaged or missing, refund its price.';
const CANDIDATE = 'If an item is damaged or missing, apologise and refund what they paid.';
const MAX_USD = 1;
/** These would join the scratch service to a real one's database, Temporal, storage or telemetry. */
const OF_A_REAL_SERVICE = /^(PERDURE_(?!TEMPORAL_BIN$)|TEMPORAL_|DATABASE_URL$|AWS_|OTEL_)/;

export async function demonstrateBacktest(): Promise<void> {
  print('A backtest catches a bad change', 'bold');
  print(
    'The model is scripted, and its prices and the shop are made up, so this needs no key and costs nothing.',
  );
  print('The service, the runs, the approvals and the backtest are real.\n');
  const dir = await mkdtemp(join(tmpdir(), 'perdure-demo-'));
  const shop = await openShop();
  let launching: Promise<Launched> | undefined;
  const cleanUp = async () => {
    await launching?.then(
      (service) => service.stop(),
      () => undefined,
    );
    shop.close();
    await removeTree(dir);
  };
  // Ctrl-C ends the demo at once, and leaves nothing behind.
  const interrupted = once(process, 'SIGINT').then(() => 130);
  try {
    await writeFile(join(dir, 'perdure.yaml'), configFor(shop, DEPLOYED));
    await writeFile(join(dir, 'candidate.yaml'), configFor(shop, CANDIDATE));
    const key = randomUUID();
    const inherited = Object.entries(process.env).filter(([name]) => !OF_A_REAL_SERVICE.test(name));
    note('Starting a scratch service…', 'dim');
    launching = launchService({
      dataDir: join(dir, 'data'),
      cwd: dir,
      args: ['--drain', '0'],
      env: { ...Object.fromEntries(inherited), PERDURE_API_KEY: key },
      onProgress: (line) => note(line, 'dim'),
    });
    const shown = launching.then(({ url }) => show(new Perdure({ url, key }), shop, dir));
    process.exitCode = await Promise.race([shown, interrupted]);
  } finally {
    await cleanUp();
  }
}

/** Returns the exit code. */
async function show(client: Perdure, shop: Shop, dir: string): Promise<number> {
  print(`1. The agent "${AGENT}" handles ${count(TICKETS.length, 'ticket')}.`, 'bold');
  await Promise.all(TICKETS.map((ticket) => handle(client, ticket)));
  const runsWith = async (filter: Parameters<Perdure['runs']>[0]) => (await client.runs(filter)).data.length;
  const made = shop.refunds.length;
  print(
    `   The shop paid ${count(made, 'refund')}, ${usd(shop.refunds.reduce((sum, { amount }) => sum + amount, 0))} in all.`,
  );
  print(
    `   An approver edited ${await runsWith({ corrected: 'edited' })} and denied ${await runsWith({ corrected: 'denied' })}, ` +
      `and customers rated ${count(await runsWith({ feedback: 'any' }), 'run')}.\n`,
  );

  print('2. Someone makes its prompt friendlier, in candidate.yaml.', 'bold');
  print(`   - ${DEPLOYED}`, 'red');
  print(`   + ${CANDIDATE}\n`, 'green');

  print('3. Before it is deployed, they try it on those runs.', 'bold');
  print(
    `   $ perdure backtest --config candidate.yaml --agent ${AGENT} --since 7d --max-usd ${MAX_USD}\n`,
    'cyan',
  );
  const file = await readCandidateFile(join(dir, 'candidate.yaml'), join(dir, 'data'));
  const candidate = candidateOf(file, { agent: AGENT, models: [], deployed: await client.agents() });
  const request = { agent: AGENT, candidate, created_after: moment('7d'), budget: { max_usd: MAX_USD } };
  // The scratch service will be gone, so the report leaves nothing for a later command to show.
  await carryOut(client, request, { maxUsd: MAX_USD, full: true, isScratch: true });

  const during = shop.refunds.length - made;
  print(`\nIn CI, that command would have exited with ${process.exitCode}.`);
  print(
    `Real refunds made by the backtest: ${during}. The shop counted ${made} before it, and ${shop.refunds.length} after.`,
    during === 0 ? 'green' : 'red',
  );
  return during === 0 ? EXIT.ok : EXIT.failed;
}

async function handle(client: Perdure, { order, text, decision, feedback }: Ticket): Promise<void> {
  const { id } = await client.submit({ agent: AGENT, input: `Order ${order}: ${text}` });
  for await (const event of client.events(id))
    if (event.type === 'approval.requested')
      await client.decide(event.data.id, decision ?? { decision: 'approve' });
  const { error } = await client.run(id);
  if (error) throw new Error(`The demo’s run for order ${order} failed: ${error.message}`);
  if (feedback) await client.giveFeedback(id, feedback);
}

function configFor({ url }: Shop, rule: string): string {
  const tool = (name: string, description: string, effect: string, properties: object) => ({
    type: 'http',
    url: `${url}/${name}`,
    description,
    effect,
    parameters: { type: 'object', properties, required: Object.keys(properties) },
  });
  const order = { type: 'integer' };
  return stringify({
    providers: { script: { type: 'openai', base_url: `${url}/v1` } },
    models: {
      scripted: {
        provider: 'script',
        id: 'scripted',
        context_window: 32_000,
        max_output_tokens: 500,
        price: { input: 2, output: 10 },
      },
    },
    tools: {
      look_up_order: tool('look_up_order', 'List the items of an order, with their prices.', 'read', {
        order,
      }),
      refund: tool('refund', 'Pay money back to the customer.', 'external', {
        order,
        amount: { type: 'number' },
      }),
    },
    agents: {
      [AGENT]: {
        model: 'scripted',
        instructions: `You answer a shop’s customers. Look up the order first. ${rule}`,
        tools: ['look_up_order', 'refund'],
        approval: { allow: [{ tool: 'refund', when: { amount: { maximum: 100 } } }] },
      },
    },
  });
}
