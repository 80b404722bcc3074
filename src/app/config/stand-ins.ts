// What `perdure/testing` puts in place of the parts of a config that lie outside the service.
import { AppSettings } from '../../features/apps/settings.js';
import type { ConfigFile } from './schema.js';

export interface StandIns {
  /** Where every model call goes. */
  modelUrl: string;
  /** A program in place of the coding CLIs. */
  codingCli?: string;
  /** Where the test serves an app, and the variable that holds its secret. It replaces the entry `name`, or the only one. */
  app?: { url: string; secretVariable: string; name?: string };
}

const SECRET = 'app_under_test';

export function putStandIns(file: ConfigFile, { codingCli, app }: StandIns): void {
  if (codingCli) Object.assign(file, { coding_clis: { claude: codingCli, codex: codingCli } });
  if (!app) return;
  const { apps } = file as ConfigFile & { apps: Map<string, AppSettings> };
  if (app.name === undefined && apps.size > 1)
    throw new Error(
      `The config has several apps, so give \`appName\`: one of ${[...apps.keys()].join(', ')}.`,
    );
  const [name = 'app'] = app.name === undefined ? apps.keys() : [app.name];
  file.secrets.set(SECRET, { env: app.secretVariable });
  apps.set(name, AppSettings.parse({ ...apps.get(name), path: undefined, url: app.url, secret: SECRET }));
}
