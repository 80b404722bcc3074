import { Injectable } from '@nestjs/common';
import { type Briefer, LiveConfig, type Plugin } from '../../kernel/index.js';
import { gitSettings, remotesOf } from './settings.js';
import { usesRemotes } from './tools.js';

/** Tells an agent that can clone or push which remotes it may name. */
@Injectable()
export class GitBriefing implements Plugin {
  readonly briefer: Briefer = {
    isWantedBy: (definition) =>
      usesRemotes(definition) && Object.keys(gitSettings.of(this.live.current).remotes).length > 0,
    brief: ({ run }) => {
      const remotes = Object.entries(remotesOf(gitSettings.of(this.live.current), run.tenant));
      const named = remotes.map(([name, { url }]) => `${name} (${url}${url.endsWith('/') ? '*' : ''})`);
      return Promise.resolve(named.length > 0 ? [`Git remotes: ${named.join(', ')}`] : []);
    },
  };

  constructor(private readonly live: LiveConfig) {}
}
