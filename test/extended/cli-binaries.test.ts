// Copies of the coding CLIs that cannot run in a Linux sandbox, and the ones that can.
import { chmodSync, existsSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import { claude } from '../../src/features/coding-cli/claude.js';
import { codex } from '../../src/features/coding-cli/codex.js';
import { CLIS_BIN, whyNoClis } from '../support/clis.js';
import { useOutside } from '../support/hooks.js';
import { describeUnless, describeWithSandbox } from '../support/needs.js';
import { useService } from '../support/service.js';

/** How a Mach-O program for Apple silicon begins. */
const MAC_PROGRAM = Buffer.concat([Buffer.from('cffaedfe0c000001', 'hex'), Buffer.alloc(120)]);
const FAILS_AT_WORK = '#!/bin/sh\n[ "$1" = --version ] && exit 0\necho "it broke" >&2; exit 3\n';

describeWithSandbox('a coding CLI that fails', () => {
  const outside = useOutside();
  const service = useService(outside, (service) => {
    const { config } = service;
    config.coding_clis = {};
    for (const [cli, program] of Object.entries({ claude: MAC_PROGRAM, codex: FAILS_AT_WORK })) {
      chmodSync((config.coding_clis[cli] = service.write(`bin/${cli}`, program)), 0o755);
      config.agents[cli] = { model: 'small', strategy: 'cli', options: { cli }, tools: ['shell'] };
    }
  });
  const failureOf = async (agent: string) =>
    (await service.reach(await service.submit(outside.task(), { agent }), 'failed')).error.message;

  test('one that is built for a Mac is refused, with the way to get the one for Linux', async () => {
    expect(await failureOf('claude')).toMatch(
      /Claude Code cannot start: .* does not run in the sandbox.*--os=linux.*coding_clis\.claude to .*claude-code-linux-.*Exec format error/,
    );
  });

  test('one that starts and then fails is not blamed on its build', async () => {
    expect(await failureOf('codex')).toMatch(/Codex failed: it broke\n\[Exit code 3\]$/);
  });
});

describeUnless(whyNoClis, 'the cure for a wrong binary', () => {
  test.each([claude, codex])('names a file that npm installs for $title', (dialect) => {
    expect(existsSync(join(CLIS_BIN, '..', dialect.linuxBinary(process.arch)))).toBe(true);
  });
});
