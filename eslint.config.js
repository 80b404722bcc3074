import js from '@eslint/js';
import { createTypeScriptImportResolver } from 'eslint-import-resolver-typescript';
import { importX } from 'eslint-plugin-import-x';
import globals from 'globals';
import reactHooks from 'eslint-plugin-react-hooks';
import ts from 'typescript-eslint';

const EDGES = ['src/api', 'src/protocols', 'src/cli', 'src/client', 'src/testing', 'activities'];
const SERVICES = [
  'agents',
  'backup',
  'checks',
  'config',
  'recordings',
  'remote',
  'schedules',
  'webhooks',
  'housekeeping',
  'telemetry',
  'context',
  'demo',
  'memory',
  'middleware',
  'skills',
  'strategies',
  'tenants',
  'threads',
  'git',
  'sandbox',
  'web',
  'workspace',
  'models',
  'net',
  'programs',
  'runs',
  'temporal',
  'tools',
].map((name) => `src/${name}`);

/** Imports point one way: edges → services → store → domain. */
const zones = [
  { target: 'src/domain', from: 'src', except: ['domain'] },
  { target: 'src/store', from: 'src', except: ['store', 'domain'] },
  { target: ['src/domain', 'src/store', ...SERVICES], from: [...EDGES, 'workflows'] },
  { target: ['src/api', 'src/protocols', 'activities'], from: ['src/cli', 'workflows'] },
  { target: 'workflows', from: 'src', except: ['domain'] },
  { target: 'workflows', from: 'activities' },
];

export default ts.config(
  { ignores: ['dist', 'coverage', '.perdure'] },
  js.configs.recommended,
  { languageOptions: { globals: globals.node } },
  {
    files: ['**/*.{ts,tsx}'],
    extends: [ts.configs.recommended],
    rules: {
      '@typescript-eslint/no-unused-vars': ['error', { varsIgnorePattern: '^_', argsIgnorePattern: '^_' }],
    },
  },
  {
    files: ['src/**/*.ts', 'workflows/**/*.ts', 'activities/**/*.ts'],
    extends: [ts.configs.recommendedTypeCheckedOnly],
    languageOptions: { parserOptions: { projectService: true, tsconfigRootDir: import.meta.dirname } },
    plugins: { 'import-x': importX },
    settings: {
      'import-x/extensions': ['.ts'],
      'import-x/parsers': { '@typescript-eslint/parser': ['.ts'] },
      'import-x/resolver-next': [createTypeScriptImportResolver()],
    },
    rules: {
      '@typescript-eslint/no-non-null-assertion': 'error',
      '@typescript-eslint/switch-exhaustiveness-check': [
        'error',
        { considerDefaultExhaustiveForUnions: true },
      ],
      'import-x/no-cycle': ['error', { ignoreExternal: true }],
      'import-x/no-restricted-paths': ['error', { basePath: import.meta.dirname, zones }],
    },
  },
  {
    files: ['workflows/**/*.ts'],
    rules: {
      'no-restricted-imports': [
        'error',
        {
          patterns: [
            {
              regex: '^(?!\\.|@temporalio/(workflow|common)$)',
              message: 'Workflow code must be deterministic, and each workflow loads its imports anew.',
            },
          ],
        },
      ],
    },
  },
  {
    files: ['console/**/*.{ts,tsx}'],
    extends: [ts.configs.recommendedTypeCheckedOnly],
    languageOptions: {
      globals: globals.browser,
      parserOptions: { projectService: true, tsconfigRootDir: import.meta.dirname },
    },
    plugins: { 'react-hooks': reactHooks },
    rules: {
      'react-hooks/rules-of-hooks': 'error',
      'react-hooks/exhaustive-deps': 'error',
      'no-restricted-syntax': [
        'error',
        {
          selector: '[name=/^(dangerouslySetInnerHTML|innerHTML)$/]',
          message: 'Text from a run must stay text.',
        },
      ],
      '@typescript-eslint/no-restricted-imports': [
        'error',
        {
          patterns: [
            {
              regex: '/src/(?!client/)',
              allowTypeImports: true,
              message: 'The console has only the public API.',
            },
          ],
        },
      ],
    },
  },
  {
    files: ['src/client/**/*.ts'],
    rules: {
      '@typescript-eslint/no-restricted-imports': [
        'error',
        {
          patterns: [
            {
              regex: '^(?!\\./|eventsource-parser$)',
              allowTypeImports: true,
              message: 'The client loads nothing of the service.',
            },
          ],
        },
      ],
    },
  },
  {
    files: ['test/**/*.ts'],
    languageOptions: {
      parserOptions: { project: 'test/tsconfig.json', tsconfigRootDir: import.meta.dirname },
    },
    rules: {
      '@typescript-eslint/no-explicit-any': 'off',
      // An assertion that nobody awaits cannot fail.
      '@typescript-eslint/no-floating-promises': 'error',
    },
  },
);
