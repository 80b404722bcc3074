import { type Command, Option } from 'commander';
import { signInLink } from '../../app/address.js';
import type { ApiKey, Token } from '../../domain/tenancy.js';
import type { ProbeResult, ProviderInfo } from '../../platform/models/listing.js';
import { count, duration, oneLine, relativeTime, usd } from '../../sdk/client/format.js';
import { path } from '../../sdk/client/http.js';
import type { Page, Perdure } from '../../sdk/client/index.js';
import { type Target, connecting, withService } from '../connect.js';
import { EXIT, dataOption, examples, jsonObject, jsonOption, names } from '../options.js';
import { Input, isInteractive, readPiped } from '../terminal/input.js';
import { note, print, printJson, printTable } from '../terminal/output.js';

const PRICE_FEED_URL = 'https://genai-prices.pydantic.dev/v1/prices';

type Options = Target & { json?: boolean; tenant?: string };

const tenantOption = () => new Option('--tenant <name>', 'another tenant than your own');

/** Adds `list`, which is also what the group does by itself. */
function listing<T>(
  group: Command,
  description: string,
  read: (client: Perdure, options: Options) => Promise<T[]>,
  columns: Record<string, (item: T) => string | number>,
): Command {
  const list = connecting(group, 'list', { isDefault: true })
    .description(description)
    .addOption(jsonOption());
  const rowOf = (item: T) => Object.values(columns).map((cell) => cell(item));
  return list.action((options: Options) =>
    withService({ ...options, mayCreate: true }, async ({ client }) => {
      const items = await read(client, options);
      if (options.json) printJson(items);
      else if (items.length === 0) note('There are none.');
      else printTable(Object.keys(columns), items.map(rowOf));
    }),
  );
}

export function addAdminCommands(program: Command): void {
  addModels(
    program.command('models').description('List the models, test that they answer, and update their prices'),
  );
  addSkills(program.command('skills').description('List, read and remove skills'));
  addKeys(program.command('keys').description('Make, list and revoke API keys'));
  addSecrets(program.command('secrets').description('Set, list and delete the secrets in the vault'));

  addTokenCommand(program);

  connecting(program, 'console')
    .description('Print a link that signs in to the console, once and within the hour')
    .action((options: Target) =>
      withService({ ...options, detach: true }, async ({ client }) => {
        print(signInLink(client.url, (await client.request<Token>('POST', '/v1/session/links')).token));
      }),
    );
}

interface TokenOptions extends Options {
  context?: Record<string, unknown>;
  expiresIn?: string;
  approve?: string[];
  showTools?: boolean;
}

function addTokenCommand(program: Command): void {
  connecting(program, 'token')
    .description('Print a token with which one user’s browser can talk to one agent')
    .argument('<agent>')
    .argument('<subject>', 'your own id for the user')
    .option('--context <json>', 'the context of each run that it submits', jsonObject)
    .option('--expires-in <duration>', 'such as 15m (default: 1h)')
    .option('--approve <tools>', 'the tools whose calls it may decide, with commas between', names)
    .option('--show-tools', 'show it tools’ arguments and results')
    .addOption(jsonOption())
    .action((agent: string, subject: string, options: TokenOptions) =>
      withService(options, async ({ client }) => {
        const { context, expiresIn: expires_in, approve, showTools: show_tools } = options;
        const made = await client.createToken({ agent, subject, context, expires_in, approve, show_tools });
        if (options.json) printJson(made);
        else print(made.token);
      }),
    );
}

function addModels(group: Command): void {
  const read = async (client: Perdure) =>
    (await client.all<ProviderInfo>('/v1/providers')).flatMap(({ name, models }) =>
      models.map((model) => ({ ...model, provider: name })),
    );
  listing(group, 'List the models that the config names', read, {
    Model: ({ name }) => name,
    Provider: ({ provider }) => provider,
    'Its id there': ({ id }) => id,
    Window: ({ context_window }) => context_window ?? 'unknown',
    'In, out per million tokens': ({ price }) =>
      price ? `${usd(price.input)}, ${usd(price.output)}` : 'unknown',
  });
  connecting(group, 'test')
    .description('Make one small call, which is paid for, to a model or to each that the config names')
    .argument('[model]', 'a model of the config, or PROVIDER/NAME')
    .addOption(jsonOption())
    .action((model: string | undefined, options: Options) =>
      withService({ ...options, mayCreate: true }, async ({ client }) => {
        const { data } = await client.request<Page<ProbeResult>>('POST', '/v1/providers/probe', {
          body: { model },
        });
        const rows = data.map((each) => [
          each.model,
          duration(each.ms),
          each.cost_usd === null ? '' : usd(each.cost_usd),
          each.error ? `${each.error.code}: ${each.error.message}` : 'ok',
        ]);
        if (options.json) printJson(data);
        else printTable(['Model', 'Time', 'Cost', 'Result'], rows);
        if (data.some(({ ok }) => !ok)) process.exitCode = EXIT.failed;
      }),
    );
  group
    .command('update')
    .description('Download the newest prices and context windows into the data folder')
    .addOption(dataOption())
    .option('--from <url or file>', 'a feed in the format of genai-prices', PRICE_FEED_URL)
    .action(async ({ data, from }: { data: string; from: string }) => {
      const { updatePrices } = await import('../../platform/models/catalogue/update.js');
      const { models, unread, date, isNewest } = await updatePrices(data, from);
      print(`Saved the prices of ${count(models, 'model')}, dated ${date}. New runs use them at once.`);
      if (unread > 0)
        note(`${count(unread, 'model')} could not be read, and kept any earlier price.`, 'yellow');
      if (!isNewest) note('The prices that ship with Perdure are newer, and so still come first.', 'yellow');
    });
}

function addSkills(group: Command): void {
  listing(group, 'List the skills, and why any is not available', (client) => client.skills(), {
    Skill: ({ name }) => name,
    Source: ({ source }) => source,
    Status: ({ status }) => status,
    '': ({ reason, description }) => reason ?? oneLine(description ?? '', 70),
  });
  connecting(group, 'show')
    .description('Print a skill as a new run would have it')
    .argument('<name>')
    .addOption(jsonOption())
    .action((name: string, options: Options) =>
      withService({ ...options, mayCreate: true }, async ({ client }) => {
        const skill = await client.skill(name);
        if (options.json) return printJson(skill);
        for (const warning of skill.warnings) note(warning, 'yellow');
        print(
          `${skill.name}: ${skill.description}\nFiles: ${skill.files.map((file) => file.path).join(', ')}\n\n${skill.body}`,
        );
      }),
    );
  connecting(group, 'remove')
    .description('Delete a skill that an agent has installed')
    .argument('<name>')
    .action((name: string, options: Options) =>
      withService(options, ({ client }) => client.request<void>('DELETE', path`/v1/skills/${name}`)),
    );
}

function addKeys(group: Command): void {
  listing(group, 'List the keys', (client, { tenant }) => client.all<ApiKey>('/v1/keys', { tenant }), {
    Id: ({ id }) => id,
    Name: ({ name }) => name,
    Tenant: ({ tenant }) => tenant,
    Roles: ({ roles }) => roles.join(', '),
    '': ({ revoked_at, created_at }) =>
      revoked_at ? `revoked ${relativeTime(revoked_at)}` : `made ${relativeTime(created_at)}`,
  }).addOption(tenantOption());
  connecting(group, 'create')
    .description('Make a key. It is printed this once')
    .requiredOption('--roles <roles>', 'of read, submit, approve and admin, with commas between', names)
    .option('--name <name>', 'what `approvers` and the audit trail call it')
    .addOption(tenantOption())
    .addOption(jsonOption())
    .addHelpText('after', examples('perdure keys create --name finance --roles read,approve'))
    .action(({ roles, name, tenant, ...options }: Options & { roles: string[]; name?: string }) =>
      withService({ ...options, mayCreate: true }, async ({ client }) => {
        const made = await client.request<ApiKey & { key: string }>('POST', '/v1/keys', {
          body: { roles, name, tenant },
        });
        if (options.json) return printJson(made);
        note(`Made ${made.id} for the tenant "${made.tenant}".`);
        print(made.key);
      }),
    );
  connecting(group, 'revoke')
    .description('Revoke a key, and with it its sessions in the console')
    .argument('<id>')
    .action((id: string, options: Options) =>
      withService(options, async ({ client }) =>
        note(`Revoked ${(await client.request<ApiKey>('DELETE', path`/v1/keys/${id}`)).name}.`),
      ),
    );
}

function addSecrets(group: Command): void {
  const read = (client: Perdure, { tenant }: Options) =>
    client.all<{ name: string; updated_at: string }>('/v1/secrets', { tenant });
  listing(group, 'List their names', read, {
    Secret: ({ name }) => name,
    Set: ({ updated_at }) => relativeTime(updated_at),
  }).addOption(tenantOption());
  connecting(group, 'set')
    .description(
      'Set one. Its value is asked for, or read from standard input, and so stays out of your shell’s history',
    )
    .argument('<name>')
    .addOption(tenantOption())
    .action(async (name: string, options: Options) => {
      const input = new Input();
      const value = await (isInteractive()
        ? input.ask('Value: ', { isSecret: true }).finally(() => input.close())
        : readPiped());
      await withService({ ...options, mayCreate: true }, async ({ client }) => {
        await client.request('PUT', path`/v1/secrets/${name}`, {
          body: { value },
          query: { tenant: options.tenant },
        });
        note(`Set ${name}.`);
      });
    });
  connecting(group, 'delete')
    .description('Delete one')
    .argument('<name>')
    .addOption(tenantOption())
    .action((name: string, options: Options) =>
      withService(options, ({ client }) =>
        client.request<void>('DELETE', path`/v1/secrets/${name}`, { query: { tenant: options.tenant } }),
      ),
    );
}
