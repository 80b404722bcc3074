// Works out from a project's lock files and manifests how its dependencies are installed.
import { parse as parseToml } from 'smol-toml';
import { z } from 'zod';
import { decodeText } from '../../domain/decode.js';
import { messageOf } from '../../domain/text.js';
import type { Upload } from '../../sdk/client/index.js';

export interface Proposal {
  command: string;
  /** Installing also builds the project, so the result depends on all of its files. */
  buildsSources: boolean;
}

/** A manifest cannot be read, so nothing can be proposed. */
export class BadManifest extends Error {}

const MAX_TESTS_READ = 50;
const FOR_TESTS = /^(tests?|testing)$/i;
const FOR_DEVELOPMENT = /^(dev|develop|development)$/i;

/** The files that are sent. The command runs on those, so no others count. */
class Project {
  readonly #files: Map<string, Blob>;

  constructor(uploads: Upload[]) {
    this.#files = new Map(uploads.map(({ path, content }) => [path, content]));
  }

  has(path: string): boolean {
    return this.#files.has(path);
  }

  matching(pattern: RegExp): string[] {
    return [...this.#files.keys()].filter((path) => pattern.test(path)).sort();
  }

  /** Empty for a file that is missing. A byte that is not UTF-8 is of no interest here. */
  async text(path: string): Promise<string> {
    return (await this.#files.get(path)?.text()) ?? '';
  }

  async parse<T>(path: string, read: (text: string) => unknown, schema: z.ZodType<T>): Promise<T> {
    try {
      const bytes = new Uint8Array(await (this.#files.get(path) ?? new Blob([])).arrayBuffer());
      return schema.parse(read(decodeText(bytes, 'it')));
    } catch (error) {
      const why = error instanceof z.ZodError ? z.prettifyError(error) : messageOf(error);
      throw new BadManifest(`${path} cannot be read: ${why}`);
    }
  }
}

/** Only the top of the project is looked at. Throws `BadManifest`. */
export async function proposeSetup(uploads: Upload[]): Promise<Proposal | undefined> {
  const project = new Project(uploads);
  const parts = [await forNode(project), await forPython(project), await forGo(project), forCargo(project)];
  const found = parts.filter((part) => part !== undefined);
  if (found.length === 0) return undefined;
  return {
    command: found.map(({ command }) => command).join(' && '),
    buildsSources: found.some(({ buildsSources }) => buildsSources),
  };
}

const Table = z.record(z.string(), z.unknown());

const PackageJson = z.object({
  packageManager: z.string().default(''),
  scripts: Table.default({}),
  dependencies: Table.default({}),
  devDependencies: Table.default({}),
  optionalDependencies: Table.default({}),
  workspaces: z.unknown().optional(),
});

async function forNode(project: Project): Promise<Proposal | undefined> {
  if (!project.has('package.json')) return undefined;
  const manifest = await project.parse('package.json', JSON.parse, PackageJson);
  const { dependencies, devDependencies, optionalDependencies, scripts } = manifest;
  const hasMembers = manifest.workspaces !== undefined || project.has('pnpm-workspace.yaml');
  if (
    !hasMembers &&
    Object.keys({ ...dependencies, ...devDependencies, ...optionalDependencies }).length === 0
  )
    return undefined;
  const onInstall = ['preinstall', 'install', 'postinstall', 'prepublish', 'prepare'].flatMap(
    (name) => scripts[name] ?? [],
  );
  return {
    command: await nodeCommand(project, manifest.packageManager),
    buildsSources:
      project.has('binding.gyp') ||
      onInstall.some((script) => script !== 'husky' && script !== 'husky install'),
  };
}

async function nodeCommand(project: Project, packageManager: string): Promise<string> {
  const [, named, version] = /^(npm|pnpm|yarn)@(\d+\.\d+\.\d+)/.exec(packageManager) ?? [];
  const uses = (manager: string, lockFile: string) => (named ? named === manager : project.has(lockFile));
  if (uses('pnpm', 'pnpm-lock.yaml')) {
    const isOld = /^lockfileVersion: ['"]?6/m.test(await project.text('pnpm-lock.yaml'));
    const flag = project.has('pnpm-lock.yaml') ? '--frozen-lockfile' : '--no-lockfile';
    return `npm install -g pnpm@${version ?? (isOld ? 8 : 10)} && pnpm install ${flag}`;
  }
  if (uses('yarn', 'yarn.lock')) {
    const isClassic = version?.startsWith('1.') ?? !/^__metadata:/m.test(await project.text('yarn.lock'));
    if (isClassic) return `npm install -g yarn@${version ?? 1} && yarn install --frozen-lockfile`;
    // Without node_modules, only commands that go through Yarn would find the packages.
    return `npm install -g @yarnpkg/cli-dist@${version ?? 4} && YARN_NODE_LINKER=node-modules yarn install --immutable`;
  }
  const isLocked = project.has('package-lock.json') || project.has('npm-shrinkwrap.json');
  return isLocked ? 'npm ci' : 'npm install --no-package-lock';
}

const PyProject = z.object({
  project: z.object({ 'optional-dependencies': Table.default({}) }).optional(),
  'dependency-groups': z.record(z.string(), z.array(z.unknown())).default({}),
  tool: z.object({ poetry: Table.optional() }).default({}),
});
type PyProject = z.infer<typeof PyProject>;

async function forPython(project: Project): Promise<Proposal | undefined> {
  const manifest = await project.parse('pyproject.toml', parseToml, PyProject);
  const texts = await Promise.all(
    ['pyproject.toml', 'setup.py', 'setup.cfg'].map((path) => project.text(path)),
  );
  const buildsSources = /ext[-_]modules|maturin|scikit.build|mesonpy|cython/i.test(texts.join('\n'));
  const needsPytest = await usesPytest(project);
  const extras = forTests(Object.keys(manifest.project?.['optional-dependencies'] ?? {}));
  const groups = forTests(Object.keys(manifest['dependency-groups']));
  const lacksPytest = async (lockFile: string) =>
    needsPytest && !/^name = "pytest"/m.test(await project.text(lockFile));
  const flags = (flag: string, names: string[]) => names.map((name) => ` ${flag} ${name}`).join('');

  if (project.has('uv.lock')) {
    const uv = '/tmp/uv/bin/uv';
    const steps = [
      'pip install -q --target /tmp/uv uv',
      `${uv} sync --frozen --no-python-downloads${flags('--extra', extras)}${flags('--group', groups)}`,
      ...((await lacksPytest('uv.lock')) ? [`${uv} pip install pytest`] : []),
    ];
    return { command: steps.join(' && '), buildsSources };
  }
  if (project.has('poetry.lock') || (manifest.tool.poetry && !manifest.project)) {
    const steps = [
      'pip install -q --target /tmp/poetry poetry',
      'PYTHONPATH=/tmp/poetry POETRY_VIRTUALENVS_IN_PROJECT=true python3 -m poetry install --all-groups' +
        flags('--extras', extras),
      ...((await lacksPytest('poetry.lock')) ? ['pip install pytest'] : []),
    ];
    return { command: steps.join(' && '), buildsSources };
  }

  const isPackage =
    manifest.project !== undefined || project.has('setup.py') || /^\[options]/m.test(texts[2] ?? '');
  const wanted = [
    ...requirementFiles(project).flatMap((path) => ['-r', path]),
    ...(isPackage ? ['-e', extras.length > 0 ? `.[${extras.join()}]` : '.'] : []),
    ...new Set([...requirementsOfGroups(manifest, groups), ...(needsPytest ? ['pytest'] : [])]),
  ];
  if (wanted.length === 0) return undefined;
  return { command: `pip install --no-compile ${wanted.map(quoted).join(' ')}`, buildsSources };
}

/** A list of tools for development tends to be long, so it is only taken if there is none for the tests. */
function forTests(names: string[], nameOf = (name: string) => name): string[] {
  const forTesting = names.filter((name) => FOR_TESTS.test(nameOf(name)));
  return forTesting.length > 0 ? forTesting : names.filter((name) => FOR_DEVELOPMENT.test(nameOf(name)));
}

function requirementFiles(project: Project): string[] {
  const others = project.matching(/^(requirements[-_/]\w+|\w+[-_/]requirements)\.txt$/i);
  const purposeOf = (path: string) => path.replace(/[-_/]?requirements[-_/]?|\.txt$/gi, '');
  return [...project.matching(/^requirements\.txt$/i), ...forTests(others, purposeOf)];
}

const IncludedGroup = z.object({ 'include-group': z.string() });

/** They are spelled out, since only pip 25.1 and later can install a group. */
function requirementsOfGroups(manifest: PyProject, names: string[]): string[] {
  const groups = new Set(names);
  const requirements = [];
  for (const name of groups) {
    for (const entry of manifest['dependency-groups'][name] ?? []) {
      const included = IncludedGroup.safeParse(entry).data?.['include-group'];
      if (included) groups.add(included);
      else if (typeof entry === 'string' && !entry.startsWith('-')) requirements.push(entry);
    }
  }
  return requirements;
}

async function usesPytest(project: Project): Promise<boolean> {
  if (project.matching(/^pytest\.(ini|toml)$|(^|\/)conftest\.py$/).length > 0) return true;
  for (const path of ['pyproject.toml', 'setup.cfg', 'setup.py', 'tox.ini'])
    if (/\bpytest\b/.test(await project.text(path))) return true;
  for (const path of project.matching(/(^|\/)(test_[^/]*|[^/]*_test)\.py$/).slice(0, MAX_TESTS_READ))
    if (/^(import pytest|from pytest|(async )?def test)/m.test(await project.text(path))) return true;
  return false;
}

async function forGo(project: Project): Promise<Proposal | undefined> {
  const needsModules = /^require\b/m.test(await project.text('go.mod')) && !project.has('vendor/modules.txt');
  return needsModules ? { command: 'go mod download -modcacherw', buildsSources: false } : undefined;
}

function forCargo(project: Project): Proposal | undefined {
  return project.has('Cargo.toml') ? { command: 'cargo fetch', buildsSources: false } : undefined;
}

/** Single quotes are easier to read than a backslash before each sign. */
function quoted(word: string): string {
  if (/^[\w./-]+$/.test(word)) return word;
  return `'${word.replaceAll("'", `'"'"'`)}'`;
}
