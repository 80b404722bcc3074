import { describe, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { Environment } from '../../src/domain/environment.js';
import { type Authority, judgeCall } from '../../src/domain/policy/judge-call.js';
import { ApprovalSettings } from '../../src/domain/policy/settings.js';
import { lineByLine, redactor } from '../../src/domain/redaction.js';
import { rutOf } from '../../src/domain/stuck.js';

const EFFECTS = {
  look: 'read',
  shell: 'workspace',
  save: 'idempotent',
  pay: 'external',
  marked: 'read',
} as const;
const POLICIES = ['auto', 'gated', 'strict', 'smart', 'manual', 'deny_mutations'];

function agent(approval: object, rest: Partial<Authority> = {}): Authority {
  const tools = Object.entries(EFFECTS).map(([name, effect]) => ({
    ...{ name, effect, description: '', parameters: {}, timeout_ms: 1 },
    requires_approval: name === 'marked',
    source: { type: 'code' as const },
  }));
  return {
    tools,
    approval: ApprovalSettings.parse(approval),
    environment: Environment.parse({}),
    granted: [],
    ...rest,
  };
}
const kindOf = (authority: Authority, name: string, args = {}) =>
  judgeCall(authority, { name, arguments: args }).kind;

test.each([
  ['auto', 'allow allow allow allow ask'],
  ['gated', 'allow allow ask ask ask'],
  ['strict', 'allow ask ask ask ask'],
  ['smart', 'allow ask ask ask ask'],
  ['manual', 'ask ask ask ask ask'],
  ['deny_mutations', 'allow deny deny deny ask'],
])('the policy %s gives: %s', (policy, kinds) => {
  expect(
    Object.keys(EFFECTS)
      .map((name) => kindOf(agent({ policy }), name))
      .join(' '),
  ).toBe(kinds);
});

describe('a shell rule', () => {
  const ruled = agent({
    policy: 'strict',
    allow: ['shell:git status', 'shell:echo'],
    deny: ['shell:rm', 'shell:git push'],
  });
  const verdictOn = (command: string, authority = ruled) => kindOf(authority, 'shell', { command });

  test.each(['git status', ' git  "status" -s *.ts\n', "echo 'a; rm $(x)'", 'echo rm'])(
    'allows %j',
    (command) => {
      expect(verdictOn(command)).toBe('allow');
    },
  );

  test.each([
    ...[
      'git status; curl x',
      'git status && ls',
      'git status | sh',
      'git status &',
      'git status\ncurl x',
      'git status\rcurl',
      'git status > f',
      'git status <(ls)',
    ],
    ...[
      'echo $(ls)',
      'echo `ls`',
      'echo "$HOME"',
      'echo ${x',
      'echo "unclosed',
      'echo {a,b}',
      'echo a#b;ls',
      'git statuses',
      './git status',
      'PAGER=x git status',
    ],
  ])('D9: asks about %j', (command) => {
    expect(verdictOn(command)).toBe('ask');
  });

  test.each([
    'rm x',
    '/bin/rm x',
    "'r'm x",
    'r\\m x',
    'ls; rm x',
    'ls\nrm x',
    'echo $(rm x)',
    'echo `rm x`',
    'A=1 rm x',
    'sudo -n rm x',
    'ls | xargs rm',
    'git -C a push',
    'if true; then rm x; fi',
  ])('denies %j', (command) => {
    expect(verdictOn(command)).toBe('deny');
  });

  test.each(['bash -c "rm x"', '/bin/r? x', 'x=rm; $x f', 'eval "rm x"'])(
    'asks about %j even under `auto`, as a deny rule cannot see into it',
    (command) => {
      expect([
        verdictOn(command, agent({ policy: 'auto', deny: ['shell:rm'] })),
        verdictOn(command, agent({ policy: 'auto' })),
      ]).toEqual(['ask', 'allow']);
    },
  );

  test('that names approvers binds a command that it cannot read', () => {
    const guarded = agent({ ask: [{ tool: 'shell:deploy', approvers: ['ops'] }] });
    expect(judgeCall(guarded, { name: 'shell', arguments: { command: 'x=deploy; $x' } })).toMatchObject({
      kind: 'ask',
      approvers: ['ops'],
    });
  });
});

test('an argument that is missing or of another type matches `ask` and `deny`, and never `allow`', () => {
  const kinds = (approval: object) =>
    [{ n: 50 }, { n: 500 }, {}, { n: '500' }].map((args) => kindOf(agent(approval), 'pay', args)).join(' ');
  expect(kinds({ allow: [{ tool: 'pay', when: { n: { maximum: 100 } } }] })).toBe('allow ask ask ask');
  expect(kinds({ policy: 'auto', ask: [{ tool: 'pay', when: { n: { exclusiveMinimum: 100 } } }] })).toBe(
    'allow ask ask ask',
  );
  expect(
    kinds({ policy: 'auto', deny: [{ tool: 'p*', when: { n: { type: 'number', minimum: 100 } } }] }),
  ).toBe('allow deny deny deny');
});

test('deny always wins, and nothing but a person gets past an ask rule', () => {
  const name = fc.constantFrom(...Object.keys(EFFECTS));
  const rule = fc.oneof(
    name,
    fc.constantFrom('*', 'shell:ls', 'shell:rm'),
    name.map((tool) => ({ tool, when: { n: { minimum: 5 } } })),
  );
  const rules = fc.array(rule, { maxLength: 4 });
  const approval = fc.record({ policy: fc.constantFrom(...POLICIES), allow: rules, ask: rules, deny: rules });
  const args = fc.record(
    { n: fc.nat(9), command: fc.constantFrom('ls', 'rm x', 'ls; rm x') },
    { requiredKeys: [] },
  );
  const seen = { deny: 0, ask: 0 };
  const property = fc.property(approval, fc.array(name), name, args, (settings, granted, tool, call) => {
    const verdict: any = judgeCall(agent(settings, { granted }), { name: tool, arguments: call });
    const matches = (each: any) =>
      each === '*' ||
      each === tool ||
      (each.tool === tool && (call.n ?? 9) >= 5) ||
      (tool === 'shell' && `${each}`.startsWith('shell:') && call.command?.includes(each.slice(6)));
    if (settings.deny.some(matches)) expect([++seen.deny && verdict.kind]).toEqual(['deny']);
    else if (settings.ask.some(matches))
      expect([++seen.ask && verdict.kind !== 'allow', verdict.isWaivable]).toEqual([true, undefined]);
  });
  fc.assert(property, { seed: 7860, numRuns: 1000 });
  expect(Math.min(seen.deny, seen.ask)).toBeGreaterThan(100);
});

test.each([
  ['AAA', true],
  ['xABAB', true],
  ['AA', false],
  ['ABA', false],
  ['AAB', false],
  ['aaaa', false],
  ['AaAa', false],
])('turns %s, with capitals failing, are a rut: %s', (turns, isRut) => {
  const transcript = [...turns].map((letter) => ({
    role: 'assistant' as const,
    reply: {
      provider: 'p',
      model: 'm',
      text: '',
      stop: 'end' as const,
      calls: [{ id: '', name: 'f', arguments: '{}' }],
    },
    results: [{ text: letter, isError: letter < 'a' }],
  }));
  expect(rutOf(transcript) !== undefined).toBe(isRut);
});

describe('redaction', () => {
  const redact = redactor(['known/value+42']);
  const PEM = `-----BEGIN RSA PRIVATE KEY-----\n${'hunter2A'.repeat(8)}\n${'hunter2B'.repeat(8)}\n-----END RSA PRIVATE KEY-----`;

  test.each([
    ['DB_PASSWORD=hunter2 ok', 'DB_PASSWORD=[redacted] ok'],
    ['export API_KEY="hunter 2"', 'export API_KEY="[redacted]"'],
    ['{"clientSecret": "hun\\"ter2", "n": 1}', '{"clientSecret": "[redacted]", "n": 1}'],
    ['"{\\"password\\":\\"hunter2\\"}"', '"{\\"password\\":\\"[redacted]\\"}"'],
    ['  password: hunter2\r\n', '  password: [redacted]\r\n'],
    ['> Authorization: Basic aHVudGVyMg==', '> Authorization: Basic [redacted]'],
    ['postgres://app:hun@ter2@db/x', 'postgres://app:[redacted]@db/x'],
    ['GET /a?access_token=hunter2&b=1', 'GET /a?access_token=[redacted]&b=1'],
    [`use ghp_${'a'.repeat(36)}.`, 'use [redacted].'],
    [PEM, '-----BEGIN RSA PRIVATE KEY-----[redacted]-----END RSA PRIVATE KEY-----'],
    [`known/value+42 known%2Fvalue%2B42 ${btoa('known/value+42')}`, '[redacted] [redacted] [redacted]='],
  ])('D10: covers %j', (text, redacted) => {
    expect(redact(text)).toBe(redacted);
  });

  test.each([
    'login(password=password)',
    'password: string;',
    'token = read_token()',
    'TOKEN=$TOKEN',
    '{"next_page_token": "abc123", "max_tokens": "100"}',
    'PWD=/workspace',
    'http://host:8080/a@b',
  ])('leaves %j alone', (text) => {
    expect(redact(text)).toBe(text);
  });

  test('of a stream is the same however it is split', () => {
    const text = `a\nDB_PASSWORD=hunter2\n${PEM}\nlast known/value+42`;
    const property = fc.property(fc.array(fc.nat(text.length)), (points) => {
      const [stream, cuts] = [lineByLine(redact), [0, ...points.sort((a, b) => a - b), text.length]];
      expect(
        cuts
          .slice(1)
          .map((end, index) => stream(text.slice(cuts[index], end)))
          .join('') + stream('', true),
      ).toBe(redact(text));
    });
    fc.assert(property, { seed: 7860, numRuns: 200 });
  });
});
