// What many skills add to a prompt and to a run, through the real service. Run with `npm run bench:skills`.
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { HARDWARE, median, startModel, withService } from './support/service.mjs';

const COUNTS = [15, 50, 500];
const REPEATS = 7;
const TOPICS = ['invoices', 'payslips', 'receipts', 'expenses', 'accounts'];

// All of one length, so that a prompt's size depends on how many it names and not on which.
function writeSkill(root, n) {
  const name = `office-${1000 + n}`;
  const description = `Reconcile the ${TOPICS[n % TOPICS.length]} of branch ${1000 + n}. Use at the end of a month, or when an auditor asks.`;
  mkdirSync(join(root, 'skills', name), { recursive: true });
  writeFileSync(
    join(root, 'skills', name, 'SKILL.md'),
    `---\nname: ${name}\ndescription: ${description}\n---\n${'One step of the work.\n'.repeat(100)}`,
  );
}

/** A run's first request. The model calls `shell` once, then answers. */
let opening;
const model = await startModel((body) => {
  if (body.messages.some(({ role }) => role === 'tool')) return 'Done.';
  opening = body;
  return ['shell', { command: 'true' }];
});

function configIn(dir) {
  mkdirSync(join(dir, 'skills'));
  const agent = { model: 'mock/any', tools: ['load_skill', 'shell'] };
  return {
    providers: { mock: { type: 'openai', base_url: `${model}/v1` } },
    skills: ['./skills'],
    agents: {
      usual: agent,
      listing: { ...agent, skills: { max_listed: 1000 } },
      bare: { ...agent, tools: ['shell'] },
    },
  };
}

async function run(service, agent) {
  const { ms } = await service.run({ agent, input: 'Reconcile the invoices of branch 1010.' });
  const prompt = JSON.stringify([opening.messages, opening.tools]);
  return { ms, bytes: Buffer.byteLength(prompt), prompt };
}

async function measure(service, count) {
  for (let n = 0; n < count; n++) writeSkill(service.dir, n);
  const [listing, usual, bare] = [await run(service, 'listing'), [], []];
  for (let n = 0; n < REPEATS; n++) {
    usual.push(await run(service, 'usual'));
    bare.push(await run(service, 'bare'));
  }
  if (!usual[0].prompt.includes('office-1010')) throw new Error('The prompt lacks the skill that fits.');
  return {
    skills: count,
    'prompt bytes': usual[0].bytes,
    'if all were listed': listing.bytes,
    'run ms': median(usual.map(({ ms }) => ms)),
    'with no skills': median(bare.map(({ ms }) => ms)),
  };
}

await withService(configIn, async (service) => {
  const rows = [];
  for (const count of COUNTS) rows.push(await measure(service, count));
  console.log(`${HARDWARE}; medians of ${REPEATS}`);
  console.table(rows);
  const [fifty, fiveHundred] = rows.slice(-2).map((row) => row['prompt bytes']);
  if (fiveHundred > fifty) throw new Error('The prompt is larger with 500 skills than with 50.');
});
