// Lays a candidate's agents, models, tools and allowances over the deployed ones.
import { isDeepStrictEqual } from 'node:util';
import { z } from 'zod';
import type { AgentSettings } from '../../domain/agent.js';
import { DEFAULT_POOL } from '../../domain/control.js';
import { Effect } from '../../domain/definition.js';
import { type FieldError, check } from '../../domain/refusal.js';
import type { Candidate } from '../../domain/rehearsal.js';
import { placesNamedBy } from '../../domain/setup.js';
import { knownNames, messageOf } from '../../domain/text.js';
import type { Config, Toolbox } from '../../kernel/index.js';
import { ModelSettings, type Models } from '../../platform/models/directory.js';
import { checkAllowances } from './allowances.js';

declare module '../../domain/definition.js' {
  interface ToolSources {
    /** A candidate's tool that the service has no address or code for. Nothing can make its calls. */
    undeployed: object;
  }
}

const NOT_DEPLOYED = 'no deployed agent has this, and a candidate cannot reach further than they do';

/** Returns the parts of the amended config, and all that is wrong with the candidate. */
export function amend(deployed: Config, candidate: Candidate) {
  const faults: FieldError[] = [];
  const fault = (field: string, message: string) =>
    void faults.push({ field: `candidate.${field}`, message });
  const agents = new Map(deployed.agents);
  for (const [name, agent] of Object.entries(candidate.agents))
    agents.set(name, withinReach(deployed, name, agent, fault));
  const parts = {
    agents,
    allowances: candidate.allowances ? new Map(Object.entries(candidate.allowances)) : deployed.allowances,
    models: amendModels(deployed.models, candidate, fault),
    tools: amendTools(deployed.tools, candidate, fault),
  };
  checkAllowances(parts, fault);
  return { ...parts, faults };
}

type Fault = (field: string, message: string) => void;

/** A rehearsal's reads are real, so an API key must not gain the host's files or networks by sending a candidate. */
function withinReach({ agents }: Config, name: string, agent: AgentSettings, fault: Fault): AgentSettings {
  const namesake = agents.get(name);
  const all = [...(namesake ? [namesake] : []), ...agents.values()];
  if (agent.mode === 'build-unsafe' && !all.some(({ mode }) => mode === agent.mode))
    fault(`agents.${name}.mode`, NOT_DEPLOYED);
  const hosts = all.flatMap(({ network }) => [...network.allow, ...network.fetch_only, ...network.private]);
  for (const [list, entries] of Object.entries(agent.network))
    for (const entry of entries.filter((each) => !hosts.includes(each)))
      fault(`agents.${name}.network.${list}`, `"${entry}": ${NOT_DEPLOYED}`);
  const deployed = [...hosts, ...all.flatMap(({ setup }) => placesNamedBy(setup))];
  for (const entry of placesNamedBy(agent.setup).filter((each) => !deployed.includes(each)))
    fault(`agents.${name}.setup`, `"${entry}": ${NOT_DEPLOYED}`);
  // A setup opens the package registries.
  if (agent.setup && !all.some(({ setup }) => setup)) fault(`agents.${name}.setup`, NOT_DEPLOYED);
  // The file may have been read on another machine, so a mount is known by where it appears.
  const mounts = agent.mounts.flatMap((mount) => {
    const host = all.flatMap((each) => each.mounts).find(({ at }) => at === mount.at)?.host;
    if (host === undefined) fault(`agents.${name}.mounts`, `"${mount.at}": ${NOT_DEPLOYED}`);
    return host === undefined ? [] : [{ ...mount, host }];
  });
  return { ...agent, mounts, pool: namesake?.pool ?? DEFAULT_POOL };
}

function amendModels(deployed: Models, candidate: Candidate, fault: Fault): Models {
  const checked = check(z.record(z.string(), ModelSettings), candidate.models);
  if (!checked.ok) for (const { field, message } of checked.errors) fault(`models.${field}`, message);
  const added = Object.entries(checked.ok ? checked.value : {});
  for (const [name, { provider }] of added)
    if (!deployed.hasProvider(provider))
      fault(
        `models.${name}.provider`,
        `the service has no provider named "${provider}" ${knownNames(deployed.providers.keys())}`,
      );
  return deployed.withNamed(new Map([...deployed.named, ...added]));
}

function amendTools(deployed: Toolbox, candidate: Candidate, fault: Fault): Toolbox {
  const tools = deployed.copy();
  for (const [name, tool] of Object.entries(candidate.tools)) {
    const known = tools.specs.get(name);
    const { description, requires_approval } = tool;
    // The stricter effect counts, or a candidate could have a tool's calls made by calling them reads.
    const effect =
      Effect.options.findLast((each) => each === tool.effect || each === known?.effect) ?? 'external';
    if (known && isDeepStrictEqual(known.parameters, tool.parameters)) {
      // A reply is reused while what the operator has stated is the same, and new words are theirs.
      const statedDescription = description === known.description ? known.statedDescription : description;
      const stated = known.hasOwnSchema || known.statedDescription !== undefined ? { statedDescription } : {};
      tools.override({ ...known, ...stated, description, effect, requires_approval });
      continue;
    }
    try {
      tools.add(
        name,
        { ...tool, effect: effect === 'workspace' ? 'external' : effect },
        { type: 'undeployed' },
      );
    } catch (error) {
      fault(`tools.${name}.parameters`, messageOf(error));
    }
  }
  return tools;
}
