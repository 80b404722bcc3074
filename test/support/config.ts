// Parts of a config, for tests of one feature that load no file.
import { FEATURES } from '../../src/app/features.js';
import { type CodeTools, codeTools } from '../../src/features/tools/settings.js';
import { WebSettings, webSettings } from '../../src/features/web/settings.js';
import { Toolbox } from '../../src/kernel/tools/toolbox.js';

/** A toolbox that has the built-in tools, and the way to add one of a user's. */
export function builtInToolbox() {
  const config: any = { tools: new Toolbox() };
  const code: CodeTools = codeTools.load({}, {
    config,
    builtIns: FEATURES.flatMap(({ tools = [] }) => tools),
  } as any) as any;
  return { toolbox: config.tools as Toolbox, code };
}

export function configWithWeb(web: object, env: NodeJS.ProcessEnv = {}): any {
  return { sections: new Map([[webSettings, WebSettings.parse(web)]]), secrets: { env } };
}
