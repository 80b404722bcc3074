import { mkdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { z } from 'zod';
import { AgentSettings } from '../../domain/agent.js';
import { type Tool, defineTool } from '../../domain/tool.js';
import { answerFor } from '../../sdk/app/answer.js';
import { describeApp } from '../../sdk/app/describe.js';
import { apps } from '../apps/feature.js';
import type { AppLink } from '../apps/link.js';
import { toolOfApp } from '../apps/tools.js';
import type { Feature } from '../shared/feature.js';
import { defineSettings } from '../shared/settings.js';
import { tools } from '../tools/feature.js';
import { codeTools } from '../tools/settings.js';
import { scriptedModel } from './scripted-model.js';

export const DEMO_PROVIDER = 'demo';

/** The agent that a service with no model has: a scripted model with real tools and a real approval. */
export const demo: Feature = {
  uses: [apps, tools],
  settings: defineSettings({}, (_, { config, hasOwnAgents }) => {
    config.models.addBuiltIn(DEMO_PROVIDER, scriptedModel);
    if (hasOwnAgents || config.agents.size > 0) return;
    const agent = AgentSettings.parse({
      model: `${DEMO_PROVIDER}/scripted`,
      description: 'A scripted model with real tools and a real approval',
      tools: ['write_file', 'python', 'count_words', 'publish'],
    });
    config.agents.set('demo', agent);
  }),
  load({ config, dataDir, hasOwnAgents }) {
    const own = demoTools(dataDir);
    const answer = answerFor({}, own);
    // They are Perdure's own code, so they can be an app within this process.
    const link: AppLink = { send: (request, { signal }) => answer(request, signal) };
    // They are also there beside real agents, since a demo run may still be waiting for its approval.
    for (const [name, described] of Object.entries(describeApp({}, own).tools)) {
      const tool = toolOfApp(link, name, described, { secrets: [] });
      if (!config.tools.specs.has(name)) codeTools.of(config).add(name, tool, { listed: !hasOwnAgents });
    }
  },
};

function demoTools(dataDir: string): Record<string, Tool<unknown>> {
  return {
    count_words: defineTool({
      description: 'Count the words in a text.',
      parameters: z.object({ text: z.string() }),
      effect: 'read',
      run: ({ text }) => String(text.match(/\S+/g)?.length ?? 0),
    }),
    publish: defineTool({
      description: 'Publish a note. The demo writes it to a file in the data folder.',
      parameters: z.object({ note: z.string() }),
      effect: 'external',
      async run({ note }, { runId }) {
        const folder = join(dataDir, 'published');
        await mkdir(folder, { recursive: true });
        await writeFile(join(folder, `${runId}.md`), `${note}\n`);
        return `Published as ${join(folder, `${runId}.md`)}`;
      },
    }),
  };
}
