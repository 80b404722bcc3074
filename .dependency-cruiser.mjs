// The rules of docs/concepts/architecture.md. Imports of types count like any others.
import { readFileSync, readdirSync } from 'node:fs';

/** What each part may import, beside itself. */
const LAYERS = {
  'src/domain': [],
  'src/sdk': ['src/domain'],
  workflows: ['src/domain'],
  'src/platform': ['src/domain'],
  'src/kernel': ['src/domain', 'src/platform'],
  'src/http': ['src/domain', 'src/platform', 'src/kernel'],
  'src/features': ['src/domain', 'src/platform', 'src/kernel', 'src/http/shared', 'src/sdk'],
  activities: ['src/domain', 'src/platform', 'src/kernel', 'src/features'],
  'src/app': [
    'src/domain',
    'src/platform',
    'src/kernel',
    'src/features',
    'src/http',
    'src/sdk',
    'activities',
  ],
  'src/cli': ['src/domain', 'src/platform', 'src/kernel', 'src/features', 'src/app', 'src/sdk'],
  'src/testing': ['src/domain', 'src/platform', 'src/features', 'src/app', 'src/sdk', 'src/cli'],
};

const within = (folders) => `^(${folders.join('|')})/`;

/** A feature says which others it uses in its `feature.ts`, which therefore imports theirs. */
function featureRule(name) {
  const text = readFileSync(`src/features/${name}/feature.ts`, 'utf8');
  const used = [...text.matchAll(/'\.\.\/([\w-]+)\/feature\.js'/g)].map(([, other]) => other);
  return {
    name: `${name}-imports-only-what-it-uses`,
    from: { path: `^src/features/${name}/` },
    to: { path: '^src/features/', pathNot: `^src/features/(${[name, 'shared', ...used].join('|')})/` },
  };
}

const rules = [
  { name: 'no-cycle-of-files', from: {}, to: { circular: true } },
  { name: 'no-cycle-of-folders', scope: 'folder', from: {}, to: { circular: true } },
  ...Object.entries(LAYERS).map(([layer, below]) => ({
    name: `${layer}-imports-down`,
    from: { path: within([layer]) },
    to: { pathNot: within([layer, ...below]) },
  })),
  {
    name: 'the-kernel-has-one-door',
    from: { pathNot: '^src/kernel/' },
    to: { path: '^src/kernel/', pathNot: '^src/kernel/index\\.ts$' },
  },
  ...readdirSync('src/features')
    .filter((name) => name !== 'shared')
    .map(featureRule),
];

export default {
  forbidden: rules.map((rule) => ({ ...rule, severity: 'error' })),
  options: { includeOnly: '^(src|workflows|activities)/', tsPreCompilationDeps: true },
};
