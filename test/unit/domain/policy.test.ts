import { describe, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { Environment } from '../../../src/domain/environment.js';
import { checkOnThisThread } from '../../../src/domain/json-schema.js';
import { type Authority, judgeCall } from '../../../src/domain/policy/judge-call.js';
import { ApprovalSettings } from '../../../src/domain/policy/rules.js';
import { lineByLine, redactor } from '../../../src/domain/redaction.js';
import { repeatedTurnsOf } from '../../../src/domain/stuck.js';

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
    name,
    effect,
    description: '',
    parameters: {},
    timeout_ms: 1,
    requires_approval: name === 'marked',
    source: { type: 'code' as const },
  }));
  return {
    tools,
    approval: ApprovalSettings.parse(approval),
    environment: Environment.parse({}),
    granted: [],
    check: checkOnThisThread,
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
    'git status; curl x',
    'git status && ls',
    'git status | sh',
    'git status &',
    'git status\ncurl x',
    'git status\rcurl',
    'git status > f',
    'git status <(ls)',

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
  ])('asks about %j', (command) => {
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
    '# clean up\nrm x',
    "ls # it's a list\ngit push",
    'curl http://x/#a && rm x',
    'echo "$(rm x)"',
    'echo "a `rm x`"',
    'echo "$(echo ")")"; rm x',
    'diff <(rm x) y',
    '2>/dev/null rm x',
    'git >log 2>&1 push',
    'git -C $(pwd) push',
    'echo ${}; rm x',
    "echo $'it\\'s'; rm x",
    'r\\\nm x',
    'case a in a) rm x;; esac',
    'f() { rm x; }',
    'echo $((1 << 2))\nrm x',
    "cat > f <<E\nit's\nE\nrm x",
    'cat <<-E\n\t"$(rm x)\n\tE',
    "sh <<'E'\nrm x\nE",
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

  test.each([
    'ls # ; rm x',
    'ls > rm',
    'echo "a\nrm x" | wc',
    'cat > Makefile <<E\nrm x\nE',
    "cat > f <<'E'\n$(rm x)\nE",
    'echo $(ls) rm',
  ])('does not take the text in %j for a command', (command) => {
    expect(verdictOn(command)).toBe('ask');
  });

  test.each(['a ', '1\n', '$(', '"`', "$'", '1', '<<E\n', 'sh <<E\n', '<<E\nE\n'])(
    'reads 400 KB of %j in good time',
    (piece) => {
      const started = performance.now();
      verdictOn(piece.repeat(400_000 / piece.length), agent({ deny: ['shell:rm'] }));
      expect(performance.now() - started).toBeLessThan(5000);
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

test.each<[object, unknown, unknown, unknown[]]>([
  [{ properties: { n: { maximum: 100 } } }, { n: 5 }, { n: 500 }, [{ n: '5000' }, {}, 'x']],
  [{ items: { pattern: '^a' } }, ['a'], ['b'], [[['b']], 'b']],
  [{ anyOf: [{ maximum: 100 }, { const: 'all' }] }, 'all', 500, [[5000], null]],
  [{ oneOf: [{ maximum: 100 }, { type: 'null' }] }, null, 500, ['5000']],
  [{ allOf: [{ maximum: 100 }] }, 5, 500, ['5000']],
  [{ not: { enum: ['prod'] } }, 'test', 'prod', [['prod']]],
  [{ const: true }, true, false, ['true']],
])('doubt within %j matches `deny`, and never `allow`', (schema, fitting, unfitting, doubtful) => {
  const rules = [{ tool: 'pay', when: { n: schema } }];
  const kinds = (n: unknown) =>
    [{ allow: rules }, { deny: rules }].map((approval) => kindOf(agent(approval), 'pay', { n })).join(' ');
  expect([fitting, unfitting, ...doubtful].map(kinds)).toEqual([
    'allow deny',
    'ask ask',
    ...doubtful.map(() => 'ask deny'),
  ]);
});

test.each([
  [{ properties: { n: { maximun: 1 } } }, /maximun/],
  [{ anyOf: [{ not: { patern: 'a' } }] }, /patern/],
  [{ $defs: { a: { maximum: 1 } }, $ref: '#/$defs/a' }, /in place/],
])('a rule with %j is refused', (schema, message) => {
  expect(() => agent({ allow: [{ tool: 'pay', when: { n: schema } }] })).toThrow(message);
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
  expect(repeatedTurnsOf(transcript) !== undefined).toBe(isRut);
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
    [btoa('me:x' + 'known/value+42!'), 'bWU6eG[redacted]IQ=='],
    [
      `key: |\n${PEM.replace(/^/gm, '  ')}`,
      'key: |\n  -----BEGIN RSA PRIVATE KEY-----[redacted]-----END RSA PRIVATE KEY-----',
    ],
    [
      PEM.replace('\n', '\nProc-Type: 4,ENCRYPTED\n\n'),
      '-----BEGIN RSA PRIVATE KEY-----[redacted]-----END RSA PRIVATE KEY-----',
    ],
    [PEM.split('\n', 2).join('\n2: '), '-----BEGIN RSA PRIVATE KEY-----\n2: [redacted]'],
  ])('covers %j', (text, redacted) => {
    expect(redact(text)).toBe(redacted);
  });

  test.each([
    'aws_secret_access_key = «wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY»',
    'password = «correcthorse»',
    'host=db user=app password=«correcthorse» dbname=x',
    'Server=db; Password=«hunter2222»;Pwd=«hunter»;',
    'login failed password=«hunter2222», again',
    'mysql --password=«horse» db',
    'DB_PASSWORD=«*k9Xq2&m;m»',
    'DB_PASSWORD=«%k9(Xq2mmm»',
    '{"password":"«$ecretPass9»"}',
    'DB_PASSWORD=«ab(c)d9f#kk2»',
    'DB_PASSWORD=«$k9!Xq2mmm»',
    'TOKEN=«abcdefg1»',
    '  - password=«correcthorse»',
    'POSTGRES_PASSWORD: «correcthorse»',
    '  DB_PASSWORD: «Passw0rd» # prod',
    '  password: «password123»',
    'api_key: str = "«abc»"',
    "'password'    => '«hunter2»',",
    'env["API_KEY"] = "«hunter2»"',
    'log("Token: " + a); password = "«hunter2»"',
    '<password>«hunter2»</password>',
    `{"id_token": "«${'a1'.repeat(5000)}»"}`,
    'Cookie: s=«eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2lnbmF0dXJl»;',
  ])('covers what is marked in case %#', (marked) => {
    expect(redact(marked.replace(/[«»]/g, ''))).toBe(marked.replace(/«.*?»/g, '[redacted]'));
  });

  test.each([
    '{"token":"ETHEREUM","boarding_pass":"BP-20391","cursor_token":"abc123def","upload_token":"u-8812ab"}',
    'BASE_TOKEN=ETHEREUM\nUSDC_TOKEN=0xa0b86991c6218b36\nBOARDING_PASS=BP-20391',
    '{"password": "Mot de passe", "secret": "Santa"}',
    'https://files.example.com/a.pdf?X-Amz-Credential=AKIAIOSFODNN7EXAMPLE%2F2030&X-Amz-Security-Token=ab12cd34',
    'Go to https://example.com/verify?token=eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2lnbmF0dXJl now',
  ])('leaves ordinary data as it is: %s', (text) => {
    expect(redact(text)).toBe(text);
  });

  test.each([
    '-',
    'a',
    '://a:',
    'token=$a&',
    'TOKEN=$A;',
    'token:"',
    'eyJ-',
    'sk-',
    '-----BEGIN PRIVATE KEY-----',
  ])('reads 1 MB of %j in good time', (piece) => {
    const started = performance.now();
    redact(piece.repeat(1e6 / piece.length));
    expect(performance.now() - started).toBeLessThan(5000);
  });

  test.each(['sk-', 'PASSWORD=', 'Authorization: Bearer '])('takes a 16 MB word after %j', (start) => {
    expect(redact(start + 'a1'.repeat(8e6)).slice(0, 40)).toContain('[redacted]');
  });

  test('is not slowed by a vault of long secrets', () => {
    const lines = Array.from({ length: 100_000 }, (_, index) => `a${index}`.padEnd(17, 'z'));
    const [text, started] = ['a quick brown fox and a dog '.repeat(10_000), performance.now()];
    expect(redactor([lines.join('\n')])(text + lines[7])).toBe(`${text}[redacted]`);
    expect(performance.now() - started).toBeLessThan(5000);
  });

  test.each([
    '"jsonwebtoken": "^9.0.2",',
    'console.log("Token: " + token + "\\n");',
    'print("Bad token:", tok, "at", pos)',
    "url = base + '?token=' + token + '&page=' + n",
    '{"label": "Password:", "type": "text"}',
    'type={hidden ? "password" : "text"}',
    '  secret: Uint8Array',
    '    password: Optional[str] = None',
    '    password=hashed_password,',
    '  password: hashedPassword',
    '    token = tokens[i + 1]',
    'self.password=password',
    'tokens.map(token => token.id1)',
    'MAX_TOKEN=4096',
    'API_KEY=os.environ["KEY"]',
    "ACCESS_TOKEN = 'access_token'",
    'token: ${{ secrets.TOKEN }}',
    '{"token":"Hello","logprob":-0.1}',
    'http://localhost:3000?email=a@b.com',
    'postgres://${user}:${password}@db',
    'class="sk-fading-circle-bounce-delay"',
    'const [a, b] = ["-----BEGIN PRIVATE KEY-----", "-----END PRIVATE KEY-----"];',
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
