import { existsSync } from 'node:fs';
import { appendFile, readFile, writeFile } from 'node:fs/promises';
import { stringify } from 'yaml';
import { defaultConfigPath } from '../../app/config/file.js';
import { decodeFile } from '../../domain/decode.js';
import { knownNames } from '../../domain/text.js';
import { Catalogue } from '../../platform/models/catalogue/catalogue.js';
import { DEFAULT_MODELS } from '../../platform/models/recommended.js';
import { PRESETS, type Preset } from '../../platform/models/settings.js';
import { Input, isInteractive } from '../terminal/input.js';
import { note, print } from '../terminal/output.js';
import { projectFiles } from './project.js';

export interface InitOptions {
  model?: string;
  yes?: boolean;
  typescript?: boolean;
}

const FILE = 'perdure.yaml';
const SCHEMA_FILE = 'perdure.schema.json';
const PROVIDERS = new Map(Object.entries<Preset>(PRESETS).filter(([, preset]) => preset.base_url));
const CODE_TOOLS = ['shell', 'python', 'read_file', 'write_file', 'edit_file', 'list_files', 'search_files'];

export async function init(options: InitOptions): Promise<void> {
  const present = defaultConfigPath();
  if (present) throw new Error(`There is a ${present} here already. Edit it, or move it away first.`);
  const input = new Input();
  /** Repeats the question until the answer is valid. */
  const ask: Ask = async (question, fallback, faultOf) => {
    for (;;) {
      const answer = (!options.yes && (await input.ask(`${question} [${fallback}] `))?.trim()) || fallback;
      const fault = faultOf(answer);
      if (!fault) return answer;
      if (options.yes || !isInteractive()) throw new Error(fault);
      note(fault, 'red');
    }
  };

  try {
    const fault = options.model !== undefined && faultOfModel(options.model);
    if (fault) throw new Error(`--model: ${fault}`);
    const model =
      options.model ?? (await ask('Which model, as PROVIDER/NAME?', suggestedModel(), faultOfModel));
    const [provider = '', ...id] = model.split('/');
    const { api_key_env: variable, base_url = '' } = PROVIDERS.get(provider) ?? {};
    const lacksKey = variable !== undefined && !process.env[variable];
    const prompt = `${variable}, to keep in .env (or nothing, to set it yourself): `;
    const key = lacksKey && !options.yes ? (await input.ask(prompt, { isSecret: true }))?.trim() : '';
    if (key && !/^[\w.:/+=~-]+$/.test(key))
      throw new Error(`That is not a key: it has spaces or quotes in it. Nothing was written.`);
    // A cap in dollars needs a price.
    const hasPrice = Boolean(Catalogue.open().lookUp(id.join('/'), { baseUrl: base_url }).price);
    const files: Record<string, string> = options.typescript
      ? projectFiles(model, hasPrice)
      : { [FILE]: await askForConfig(model, hasPrice, ask) };
    const taken = Object.keys(files).filter((name) => existsSync(name));
    if (taken.length > 0)
      throw new Error(
        `There is a ${taken.join(' and a ')} here already, so nothing was written. Use an empty folder.`,
      );
    // With no package to point into, editors get a copy of the schema, which also serves whoever clones the project.
    if (!options.typescript && !existsSync(SCHEMA_FILE))
      files[SCHEMA_FILE] = (await import('../../app/config/json-schema.js')).configSchemaText();
    for (const [name, text] of Object.entries(files)) await writeFile(name, text, { flag: 'wx' });
    if (key) await addLines('.env', [`${variable}=${key}`], 0o600);
    await addLines('.gitignore', ['.env', '.perdure/', ...(options.typescript ? ['node_modules/'] : [])]);
    print(
      `Wrote ${Object.keys(files).join(', ')}${key ? ' and .env' : ''}, and had git ignore .env and .perdure/. Next:`,
    );
    if (lacksKey && !key) print(`  set ${variable}, in your shell or in .env`);
    print(
      options.typescript
        ? '  npm install\n  npm test\n  npx perdure run "Refund 20 dollars of order A-7"'
        : '  perdure doctor\n  perdure run "Say hello"\n  perdure serve',
    );
  } finally {
    input.close();
  }
}

type Ask = (
  question: string,
  fallback: string,
  faultOf: (answer: string) => string | false,
) => Promise<string>;

/** Returns the text of a config with one agent. */
async function askForConfig(model: string, hasPrice: boolean, ask: Ask): Promise<string> {
  const notYesOrNo = (answer: string) =>
    !/^(y|yes|n|no)$/i.test(answer) && `Expected yes or no, and not "${answer}".`;
  const agree = async (question: string, fallback: 'yes' | 'no') =>
    /^y/i.test(await ask(question, fallback, notYesOrNo));
  const tools = [
    ...((await agree('May the agent edit files and run code, in its sandbox?', 'yes')) ? CODE_TOOLS : []),
    ...((await agree('May it read web pages?', 'no')) ? ['web_fetch'] : []),
    'ask_human',
  ];
  const policy = (await agree('Should it ask before it changes even its own files?', 'no'))
    ? 'strict'
    : 'gated';
  const cap =
    hasPrice &&
    (await ask(
      'The most that one run may cost, in dollars?',
      '1',
      (answer) => !/^\$?\d{1,6}(\.\d+)?$/.test(answer) && 'Expected an amount, such as 0.50.',
    ));

  const instructions =
    'Use your tools to finish the task, then give the result.\nSay plainly what you could not do.\n';
  const agent = {
    model,
    instructions,
    tools,
    approval: { policy },
    budget: cap ? { max_usd: Number(cap.replace('$', '')) } : { max_turns: 60 },
  };
  return `# yaml-language-server: $schema=./${SCHEMA_FILE}\n# A running service takes up changes as soon as this file is saved.\n${stringify({ agents: { default: agent } })}`;
}

function suggestedModel(): string {
  const withKey = Object.entries(DEFAULT_MODELS).find(([variable]) => process.env[variable]);
  return withKey?.[1] ?? DEFAULT_MODELS.OPENAI_API_KEY;
}

function faultOfModel(model: string): string | false {
  const provider = /^([^/\s]+)\/\S+$/.exec(model)?.[1];
  if (!provider) return `Expected PROVIDER/NAME, such as ollama/qwen3, and not "${model}".`;
  return (
    !PROVIDERS.has(provider) && `There is no provider named "${provider}" ${knownNames(PROVIDERS.keys())}.`
  );
}

/** Appends the lines that the file lacks. */
async function addLines(file: string, lines: string[], mode?: number): Promise<void> {
  const text = existsSync(file) ? decodeFile(await readFile(file), file) : '';
  const present = new Set(text.split('\n').map((line) => line.trim()));
  const added = lines.filter((line) => !present.has(line));
  if (added.length > 0)
    await appendFile(file, `${/[^\n]$/.test(text) ? '\n' : ''}${added.join('\n')}\n`, { mode });
}
