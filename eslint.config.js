import js from '@eslint/js';
import globals from 'globals';
import reactHooks from 'eslint-plugin-react-hooks';
import ts from 'typescript-eslint';

// The rules on imports are in .dependency-cruiser.mjs.
const WRITES_STEPS = {
  selector:
    "CallExpression[callee.property.name=/^(insertInto|updateTable|deleteFrom)$/][arguments.0.value='steps']",
  message: 'Only the journal writes steps.',
};
const ASKS_FOR_SOURCE = {
  selector:
    ":matches(BinaryExpression, SwitchStatement) > MemberExpression[property.name='type']:matches([object.name='source'], [object.property.name='source'])",
  message:
    'The kernel does not ask which source a tool has. Add a trait, or a method of ToolSource or Executor.',
};

export default ts.config(
  { ignores: ['**/dist', 'coverage', '**/.perdure'] },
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
    rules: {
      '@typescript-eslint/no-non-null-assertion': 'error',
      '@typescript-eslint/switch-exhaustiveness-check': [
        'error',
        { considerDefaultExhaustiveForUnions: true },
      ],
    },
  },
  {
    files: ['src/**/*.ts', 'activities/**/*.ts'],
    ignores: ['src/kernel/journal/**', 'src/platform/store/migrations/**'],
    rules: { 'no-restricted-syntax': ['error', WRITES_STEPS] },
  },
  {
    files: ['src/kernel/**/*.ts', 'src/domain/policy/**/*.ts'],
    ignores: ['src/kernel/journal/**'],
    rules: { 'no-restricted-syntax': ['error', WRITES_STEPS, ASKS_FOR_SOURCE] },
  },
  { files: ['src/kernel/journal/**'], rules: { 'no-restricted-syntax': ['error', ASKS_FOR_SOURCE] } },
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
              regex: '/src/(?!sdk/(client|reports)/|domain/(numbers|changes|listed))',
              allowTypeImports: true,
              message: 'The console has only the public API.',
            },
          ],
        },
      ],
    },
  },
  { files: ['src/features/approval-links/page/*.js'], languageOptions: { globals: globals.browser } },
  {
    files: ['src/sdk/client/**/*.ts'],
    rules: {
      '@typescript-eslint/no-restricted-imports': [
        'error',
        {
          patterns: [
            {
              regex: '^(?!\\./|eventsource-parser$|.*/domain/backoff\\.js$)',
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
