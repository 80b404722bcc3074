import { execFileSync } from 'node:child_process';
import { mkdirSync, symlinkSync, truncateSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from '@jest/globals';
import type { FrozenSkills } from '../../../src/domain/skills.js';
import { BuiltInSkills, SkillFolders } from '../../../src/features/skills/folders.js';
import { searchSkills } from '../../../src/features/skills/search.js';
import { type Skill, filesOf, parseManifest, writeSkillTree } from '../../../src/features/skills/skill.js';
import { checkDraft } from '../../../src/features/skills/skills.js';
import { Blobs } from '../../../src/platform/store/blobs.js';
import { builtInToolbox } from '../../support/config.js';
import { scratchDir, useCleanup } from '../../support/hooks.js';
import { skillText } from '../../support/skills.js';

const defer = useCleanup(afterAll);
const blobs = new Blobs(scratchDir(defer));
const folders = new SkillFolders(blobs);
const parse = (text: string | Buffer, folder = 'ledger') => parseManifest(Buffer.from(text), folder);
const fenced = (lines: string) => `---\n${lines}\n---\nRound.\n`;

function collection(files: Record<string, string>): string {
  const root = join(scratchDir(defer), 'mine');
  for (const [path, content] of Object.entries(files)) {
    mkdirSync(dirname(join(root, path)), { recursive: true });
    writeFileSync(join(root, path), content);
  }
  return root;
}

describe('a SKILL.md', () => {
  const PLAIN = '---\nname: ledger\ndescription: Close the books\n---\nRound.\n\n---\nCheck.\n';

  test.each([
    ['a BOM', `\uFEFF${PLAIN}`],
    ['CRLF', PLAIN.replaceAll('\n', '\r\n')],
    ['blank lines first, and spaces after its fences', `\n\n${PLAIN.replace(/^---/, '--- ')}`],
    ['a folded description', PLAIN.replace('Close the', '>\n  Close\n  the')],
    ['a literal description', PLAIN.replace('Close the', '|\n  Close\n  the')],
    ['no-break spaces', PLAIN.replaceAll(' ', '\u00a0')],
    ['quoted values', PLAIN.replace(/: (.*)/g, ': "$1"')],
    ['keys of other agents', PLAIN.replace('name', 'model: x\nhooks: { a: [b] }\nmetadata:\n  v: 1\nname')],
    ['optional keys left empty', PLAIN.replace('name', 'allowed-tools:\nmetadata:\ncompatibility:\nname')],
  ])('reads the same with %s', (_, text) => {
    expect(parse(text)).toMatchObject({
      name: 'ledger',
      description: 'Close the books',
      body: 'Round.\n\n---\nCheck.',
      allowedTools: [],
      warnings: [],
    });
  });

  test.each([
    ['Use when: closing the books', 'Use when: closing the books'],
    ['Use when: closing\n  or auditing: yearly', 'Use when: closing or auditing: yearly'],
    ['"Close" the books', '"Close" the books'],
    ['[Beta] Close the books', '[Beta] Close the books'],
    ['`close` the books', '`close` the books'],
    ['*Close* the books', '*Close* the books'],
  ])('keeps the description %j, which is not YAML, and says so', (typed, read) => {
    expect(parse(fenced(`description: ${typed}\nname: ledger`))).toMatchObject({
      name: 'ledger',
      description: read,
      warnings: [expect.stringMatching(/^description: this is not YAML/)],
    });
  });

  test('says when it loses part of a description', () => {
    expect(parse(skillText('ledger', 'Fix bug #12 first')).warnings).toEqual([expect.stringMatching(/" #"/)]);
    const { description, warnings } = parse(skillText('ledger', 'x'.repeat(1025)));
    expect([description.length, warnings]).toEqual([1024, [expect.stringMatching(/first 1024/)]]);
  });

  test.each([
    ['name: 2048', '2048', '2048', undefined],
    ['name: 帳簿', '帳簿', '帳簿', undefined],
    ['name: café', 'cafe\u0301', 'café', undefined],
    ['name: Ledger', 'ledger', 'Ledger', /lower-case/],
    ['name: a--b', 'a--b', 'a--b', /single hyphens/],
    ['name: books', 'ledger', 'books', /same as its folder/],
    ['name: Month End', 'ledger', 'ledger', /folder’s name is used/],
    ['name: ../up', 'ledger', 'ledger', /folder’s name is used/],
    [`name: ${'x'.repeat(65)}`, 'ledger', 'ledger', /at most 64/],
    ['license: MIT', 'ledger', 'ledger', /missing/],
  ])('with %j, in the folder %j, is named %j', (line, folder, name, warning) => {
    expect(parse(fenced(`${line}\ndescription: x`), folder)).toMatchObject({
      name,
      warnings: warning ? [expect.stringMatching(warning)] : [],
    });
  });

  test.each([
    'Bash(git add:*) Read',
    'Bash(git add, commit), Read',
    '[Bash, Read]',
    '\n  - Bash(git:*)\n  - Read',
    '\n  - Bash\n  - Task(kind: any)\n  - Read',
  ])('names its tools as %j', (tools) => {
    expect(parse(skillText('ledger', 'x', '', `allowed-tools: ${tools}`)).allowedTools).toEqual([
      'Bash',
      'Read',
    ]);
  });

  test('loads without a note space that is no name', () => {
    expect(parse(skillText('ledger', 'x', '', 'metadata: { memory: a/b }'))).toMatchObject({
      memory: undefined,
      warnings: [expect.stringMatching(/metadata\.memory is ignored/)],
    });
  });

  test.each([
    ['nothing in it', '', /must start with a line of "---"/],
    ['no closing fence', '---\nname: a\ndescription: b\n', /must end with/],
    ['no description', fenced('name: a'), /description: required/],
    ['a blank description', fenced('name: a\ndescription: " "'), /description: say what/],
    ['no name, and no folder', fenced('description: b'), /name: required/],
    ['a key twice', fenced('name: a\ndescription: b\nname: c'), /not YAML: .*unique at line 4/],
    ['a list for frontmatter', fenced('- a'), /lines of `key: value`/],
    ['endless nesting', fenced(`{${'['.repeat(30_000)}`), /not YAML/],
    ['too much text', skillText('a', 'b', 'x'.repeat(300_000)), /at most 256 KiB/],
  ])('is refused with the reason if it has %s', (_, content, reason) => {
    expect(checkDraft({ content })).toMatchObject({ valid: false, reason: expect.stringMatching(reason) });
  });

  test.each(['utf16le', 'latin1'] as const)('is refused, and not garbled, in %s', (encoding) => {
    expect(() => parse(Buffer.from(skillText('ledger', 'Café'), encoding))).toThrow(/not UTF-8/);
  });
});

describe('a folder of skills', () => {
  const outline = async (root: string) =>
    (await folders.read(root)).map((found) => [
      found.location,
      found.skill ? found.skill.name : found.reason,
    ]);

  test('gives those that are grouped, linked or in lower case, and a reason for each of the rest', async () => {
    const root = collection({
      'README.md': 'Not a skill',
      '.git/hooks/SKILL.md': skillText('hidden', 'x'),
      'bare/notes.txt': '',
      'broken/SKILL.md': 'No frontmatter',
      'huge/SKILL.md': skillText('huge', 'x'),
      'huge/video': '',
      'lower/skill.md': skillText('lower', 'x'),
      'office/pdf/SKILL.md': skillText('pdf', 'x'),
      'office/pdf/examples/inner/SKILL.md': skillText('inner', 'x'),
      'pointer/notes.txt': '',
    });
    truncateSync(join(root, 'huge/video'), 60_000_000);
    const elsewhere = collection({ 'linked/SKILL.md': skillText('linked', 'x') });
    symlinkSync(join(elsewhere, 'linked'), join(root, 'linked'));
    symlinkSync(join(elsewhere, 'linked/SKILL.md'), join(root, 'pointer/SKILL.md'));
    symlinkSync('gone', join(root, 'dangling'));
    expect(await outline(root)).toEqual([
      ['mine/bare', 'the folder has no SKILL.md'],
      ['mine/broken', expect.stringMatching(/must start with/)],
      ['mine/dangling', 'there is no such folder'],
      ['mine/huge', expect.stringMatching(/at most 50MB/)],
      ['mine/linked', 'linked'],
      ['mine/lower', 'lower'],
      ['mine/office/pdf', 'pdf'],
      ['mine/pointer', expect.stringMatching(/within its own folder/)],
    ]);
  });

  test.each(['.curated/pdf', 'skills/.system/pdf', '.claude/skills/pdf', 'market/plugins/office/skills/pdf'])(
    'gives the skill at %s',
    async (path) => {
      const root = collection({ [`${path}/SKILL.md`]: skillText('pdf', 'x') });
      expect(await outline(root)).toEqual([[`mine/${path}`, 'pdf']]);
    },
  );

  test('puts a copy under a dot folder after the skill in use, which therefore wins', async () => {
    const text = skillText('pdf', 'x');
    expect(await outline(collection({ '.archive/pdf/SKILL.md': text, 'pdf/SKILL.md': text }))).toEqual([
      ['mine/pdf', 'pdf'],
      ['mine/.archive/pdf', 'pdf'],
    ]);
  });

  test('reports a folder with no SKILL.md among a group’s skills, once', async () => {
    const root = collection({
      '.curated/pdf/SKILL.md': skillText('pdf', 'x'),
      '.curated/typo/SKILLS.md': skillText('typo', 'x'),
      '.curated/typo/scripts/run.py': '',
    });
    expect(await outline(root)).toEqual([
      ['mine/.curated/pdf', 'pdf'],
      ['mine/.curated/typo', 'the folder has no SKILL.md'],
    ]);
  });

  test('says so when a skill may lie too deep to be found', async () => {
    expect(await outline(collection({ 'a/b/c/d/e/pdf/SKILL.md': skillText('pdf', 'x') }))).toEqual([
      ['mine', expect.stringMatching(/the search stops 5 folders below/)],
    ]);
  });

  test('does not go round a link to a folder above', async () => {
    const root = collection({ 'office/pdf/SKILL.md': skillText('pdf', 'x') });
    symlinkSync('..', join(root, 'office/up'));
    expect(await outline(root)).toEqual([
      ['mine/office/pdf', 'pdf'],
      ['mine/office/up', 'it is a link to a folder that holds it'],
    ]);
  });

  test('leaves a skill’s files of secrets out, and warns of each, also when it is read again', async () => {
    const root = collection({
      'crm/SKILL.md': skillText('crm', 'x'),
      'crm/.env': 'TOKEN=1',
      'crm/.env.example': 'TOKEN=',
      'crm/scripts/.env.local': 'TOKEN=2',
    });
    await folders.read(root);
    const skill = (await folders.read(root))[0]!.skill!;
    expect((await filesOf(blobs, skill.entry)).map(({ names }) => names.join('/'))).toEqual([
      '.env.example',
      'SKILL.md',
    ]);
    expect(skill.warnings.map((warning) => warning.split(' is left out')[0]).sort()).toEqual([
      '.env',
      'scripts/.env.local',
    ]);
  });

  test('takes no skill from the data folder, where agents write', async () => {
    const root = collection({ '.perdure/workspaces/one/SKILL.md': skillText('planted', 'x') });
    expect(await new SkillFolders(blobs, join(root, '.perdure')).read(root)).toEqual([
      { location: 'mine/.perdure', reason: 'it is the service’s data folder' },
    ]);
  });

  test('is not itself taken for a skill, since it may hold the config', async () => {
    expect(await outline(collection({ 'SKILL.md': skillText('mine', 'x') }))).toEqual([
      ['mine', expect.stringMatching(/list the folder that holds it/)],
    ]);
  });

  test('gives a skill a new version when any of its files changes, and only then', async () => {
    const files = { 'a/SKILL.md': skillText('a', 'x'), 'a/scripts/run.sh': 'one' };
    const versionIn = async (root: string) => (await folders.read(root))[0]!.skill!.entry.hash;
    const root = collection(files);
    const first = await versionIn(root);
    expect(await versionIn(collection(files))).toBe(first);
    writeFileSync(join(root, 'a/scripts/run.sh'), 'two');
    expect(await versionIn(root)).not.toBe(first);
  });
});

describe('a search', () => {
  const DESCRIPTIONS = {
    invoices: 'Send an invoice to a customer',
    refunds: 'Refund a customer’s payment',
    payroll: 'Use this when the staff are to be paid',
    kessan: '月末の決算を行う',
    baoxiao: '处理员工报销申请',
    otchet: 'Квартальный отчёт для налоговой',
  };
  let skills: FrozenSkills;
  beforeAll(async () => {
    const files = Object.entries(DESCRIPTIONS).map(([name, text]) => [
      `${name}/SKILL.md`,
      skillText(name, text),
    ]);
    const found = await folders.read(collection(Object.fromEntries(files)));
    const tree = await writeSkillTree(
      blobs,
      found.map(({ skill }) => skill!),
    );
    skills = { tree, preloaded: [], unlisted: true, memory: [] };
  });
  const search = async (query: string, preloaded: string[] = []) =>
    (await searchSkills(blobs, { ...skills, preloaded }, query, 5)).map(({ name }) => name);

  test.each([
    ['The customers want to be refunded', ['refunds', 'invoices']],
    ['"INVOICING', ['invoices']],
    ['NOT payroll* AND (name:^ -', ['payroll']],
    ["'; drop table staff; --", ['payroll']],
    ['決算をお願いします', ['kessan']],
    ['我要报销', ['baoxiao']],
    ['нужен ОТЧЁТ', ['otchet']],
    ['ｐａｙｒｏｌｌ\0\ud800', ['payroll']],
    ['use this when you can', []],
    ['__proto__ constructor', []],
    ['*', []],
  ])('for %j finds %j', async (query, names) => {
    expect(await search(query)).toEqual(names);
  });

  test('leaves out what is preloaded', async () => {
    expect(await search('customer', ['refunds'])).toEqual(['invoices']);
  });
});

describe('the built-in skills', () => {
  let skills: Skill[];
  beforeAll(async () => {
    skills = (await new BuiltInSkills(blobs, folders).read()).map(({ skill }) => skill!);
  });
  const pathsOf = async ({ entry }: Skill) =>
    (await filesOf(blobs, entry)).map(({ names }) => names.join('/'));

  test('keep to the format, and ask only for tools that exist', () => {
    expect(skills.map(({ name, warnings }) => [name, ...warnings])).toEqual([
      ['code-change'],
      ['data-analysis'],
      ['perdure-manual'],
      ['web-research'],
      ['writing-skills'],
    ]);
    expect([...builtInToolbox().code.builtIns.keys()]).toEqual(
      expect.arrayContaining(skills.flatMap(({ allowedTools }) => allowedTools)),
    );
  });

  test('the manual holds each file that it points to', async () => {
    const manual = skills.find(({ name }) => name === 'perdure-manual')!;
    const named = [...manual.body.matchAll(/`(?:source\/)?([\w/.-]+\.(?:ts|md))`/g)];
    expect(named.length).toBeGreaterThan(4);
    expect(await pathsOf(manual)).toEqual(expect.arrayContaining(named.map(([, path]) => `source/${path}`)));
  });

  test('the published package has all of their files', async () => {
    const listing = execFileSync('npm', ['pack', '--dry-run', '--json', '--ignore-scripts'], {
      encoding: 'utf8',
    });
    const packed = new Set(JSON.parse(listing)[0].files.map(({ path }: any) => path));
    for (const skill of skills) {
      const paths = (await pathsOf(skill)).map((path) =>
        path.startsWith('source/') ? path.slice('source/'.length) : `skills/${skill.name}/${path}`,
      );
      expect(paths.filter((path) => !packed.has(path))).toEqual([]);
    }
  });
});
