// Follows the tutorial as its reader does: it saves the page's files, and types its commands into one shell.
import { once } from 'node:events';
import { chmodSync, readFileSync } from 'node:fs';
import { type AddressInfo, createServer } from 'node:net';
import { dirname, join } from 'node:path';
import { expect, test } from '@jest/globals';
import { quote } from 'shell-quote';
import { call, say, startTestService } from '../../dist/src/testing/index.js';
import { NO_TERMINAL, Terminal } from '../support/command.js';
import { blocksIn } from '../support/docs.js';
import { useCleanup } from '../support/hooks.js';
import { describeUnless } from '../support/needs.js';
import { Service } from '../support/service-process.js';
import { until } from '../support/until.js';

const defer = useCleanup();

const PROMPT = 'reader> ';
/** A line of output that ends with what the reader is to type. */
const QUESTION = /^((?:\[\w\]|New max_usd).*: )(\S+)$/gm;
/** The reader gives these again if the run has not got that far yet. */
const ONLY_LOOKS = /^(cat \S+|perdure show \S+|perdure models)\n$/;

async function freePorts(count: number): Promise<string[]> {
  const servers = Array.from({ length: count }, () => createServer().listen(0, '127.0.0.1'));
  await Promise.all(servers.map((server) => once(server, 'listening')));
  const ports = servers.map((server) => String((server.address() as AddressInfo).port));
  await Promise.all(servers.map((server) => once(server.close(), 'close')));
  return ports;
}

/** Spacing and durations differ from one run to the next. */
const linesOf = (text: string) =>
  text
    .replace(/\b\d[\d.]* m?s\b/g, 'TIME')
    .split('\n')
    .map((line) => line.replace(/\s+/g, ' ').trim())
    .filter(Boolean);

/** Whether the screen has the lines that the page shows, in a row. "…" stands for any text, or alone for any lines. */
function shows(screen: string, shown: string): boolean {
  const patternOf = (line: string) =>
    line === '…'
      ? '(?:.*\n)*?'
      : // A terminal draws a question twice on the same line.
        `${line.match(QUESTION) ? '.*' : ''}${line.replace(/[$()*+.?[\\\]^{|}]/g, '\\$&').replaceAll('…', '.*')}\n`;
  return new RegExp(`^${linesOf(shown).map(patternOf).join('')}`, 'm').test(
    `${linesOf(screen).join('\n')}\n`,
  );
}

/** A shell in an empty folder, with the built command on its PATH. */
async function openShell(place: Service): Promise<Terminal> {
  const command = place.write(
    'bin/perdure',
    `#!/bin/sh\nexec ${quote([process.execPath, place.bin])} "$@"\n`,
  );
  chmodSync(command, 0o755);
  const PATH = `${dirname(command)}:${process.env.PATH}`;
  const env = { ...place.env, PERDURE_API_KEY: undefined, PATH, HISTFILE: '/dev/null' };
  const shell = new Terminal({ ...place, env }, ['--norc', '--noediting'], ['env', `PS1=${PROMPT}`, 'bash']);
  defer(async () => {
    // A shell that loses its terminal ends its jobs.
    shell.kill();
    await shell.exited;
  });
  await shell.sees(PROMPT);
  return shell;
}

async function give(shell: Terminal, commands: string, shown: string): Promise<void> {
  let start = 0;
  const printed = () => shell.screen.slice(start).replaceAll(PROMPT, '');
  const type = async () => {
    for (const command of commands.trim().split('\n')) {
      start = shell.screen.length;
      shell.type(`${command}\r`);
      for (const [, question, answer] of shown.matchAll(QUESTION)) await shell.answer(question!, answer!);
      await shell.sees(PROMPT);
    }
  };
  await type();
  await until(`the output of ${commands}`, async () => {
    if (shows(printed(), shown)) return true;
    if (ONLY_LOOKS.test(commands)) await type();
    return false;
  }).catch(() => expect(printed()).toBe(shown));
}

describeUnless(NO_TERMINAL, 'the tutorial', () => {
  test('prints what its page shows, and pays each refund once', async () => {
    const [servicePort, modelPort] = await freePorts(2);
    const page = readFileSync('docs/tutorial.md', 'utf8')
      .replaceAll('7860', servicePort!)
      .replaceAll('7861', modelPort!);
    const [install, ...blocks] = [...page.matchAll(/^```(\w+)\n(.*?)^```$/gms)].map(([, language, text]) => ({
      language,
      text: text!,
    }));
    // This would change the machine, so `openShell` puts the command on the PATH in its place.
    expect(install!.text).toBe('npm install && npm link\n');

    const place = new Service(defer);
    const shell = await openShell(place);
    for (const [at, { language, text }] of blocks.entries()) {
      const next = blocks[at + 1];
      if (language === 'sh') await give(shell, text, next?.language === 'text' ? next.text : '');
      else if (language === 'text') expect(blocks[at - 1]!.language).toBe('sh');
      else {
        if (text.includes('provider: openai')) place.write('refunds/.env', 'OPENAI_API_KEY=never-sent\n');
        place.write(join('refunds', /^(?:\/\/|#) (\S+)\n/.exec(text)![1]!), text);
      }
    }
    await give(shell, 'wait $SERVICE; echo "stopped with $?"', 'stopped with 0');

    expect(readFileSync(join(place.dir, 'refunds/refunds.log'), 'utf8')).toBe(
      'order 1001: $12\norder 1002: $40\norder 1003: $300\n',
    );
  }, 400_000);
});

test('the README’s agent refunds a small amount at once, and asks about a larger one', async () => {
  const place = new Service(defer);
  place.write('shop.ts', blocksIn('../README', 'ts')[0]!);
  const [, config] = /^echo '(.*)' > perdure\.yaml/m.exec(blocksIn('../README', 'sh').join(''))!;
  const service = await startTestService({ config: place.write('perdure.yaml', config!) });
  defer(() => service.stop());
  const refund = (amount: number) => {
    service.model.script(call('refund', { order: '1002', amount }), ({ results }) => say(results[0]!));
    return service.run({ agent: 'support', input: 'Order 1002 is broken.' });
  };

  expect(await refund(20)).toMatchObject({ output: 'Refunded $20 of order 1002.', budget: { max_usd: 0.5 } });
  const larger = await refund(40);
  expect(larger.waiting_for).toEqual(['approval']);
  expect((await service.decide(larger, { decision: 'approve' })).output).toBe('Refunded $40 of order 1002.');
});
