// Writes the reference pages and the config's JSON Schema from the build. With --check, it only says which are stale.
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { format, resolveConfig } from 'prettier';
import { configSchema, configSchemaText } from '../../dist/src/app/config/json-schema.js';
import { program } from '../../dist/src/cli/program.js';
import { commandsPage } from './commands.mjs';
import { configPage } from './config.mjs';
import { openApiDocument, routesPage } from './routes.mjs';

const NOTICE = '<!-- `npm run docs` writes this page. To change it, edit the source or scripts/docs. -->';

const style = { ...(await resolveConfig('README.md')), parser: 'markdown' };
const page = (text) => format(text.replace('\n\n', `\n\n${NOTICE}\n\n`), style);

const files = {
  'perdure.schema.json': configSchemaText(),
  'docs/reference/config.md': await page(configPage(configSchema())),
  'docs/reference/routes.md': await page(routesPage(await openApiDocument())),
  'docs/reference/commands.md': await page(commandsPage(program)),
};

// Git may have checked a file out with CRLF.
const isCurrent = (path) =>
  existsSync(path) && readFileSync(path, 'utf8').replaceAll('\r\n', '\n') === files[path];
const stale = Object.keys(files).filter((path) => !isCurrent(path));
if (!process.argv.includes('--check')) {
  for (const path of stale) writeFileSync(path, files[path]);
  console.log(stale.length > 0 ? `Wrote ${stale.join(', ')}.` : 'The reference is up to date.');
} else if (stale.length > 0) {
  console.error(`Out of date: ${stale.join(', ')}. Run \`npm run docs\`, and commit the result.`);
  process.exitCode = 1;
}
