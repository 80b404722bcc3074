import type { Feature } from '../shared/feature.js';
import { tools } from '../tools/feature.js';
import { web } from '../web/feature.js';
import { GitBriefing } from './briefer.js';
import { gitSettings, identityVariables } from './settings.js';
import { gitClone, gitCommit, gitPush, usesRemotes } from './tools.js';

/** Cloning, committing and pushing, with credentials that the sandbox never sees. */
export const git: Feature = {
  uses: [tools, web],
  settings: gitSettings,
  tools: [gitClone, gitCommit, gitPush],
  secretsOf(config, { definition }) {
    return usesRemotes(definition)
      ? Object.values(gitSettings.of(config).remotes).flatMap(({ secret }) => secret ?? [])
      : [];
  },
  define({ environment, ...definition }, { config }) {
    const env = { ...identityVariables(gitSettings.of(config)), ...environment.env };
    return { ...definition, environment: { ...environment, env } };
  },
  plugin: GitBriefing,
};
