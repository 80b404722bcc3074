import { basename } from 'node:path';
import type { AgentDefinition } from '../domain/definition.js';
import { Refusal } from '../domain/refusal.js';
import { durationMs, timestamp } from '../domain/scalars.js';
import type { SkillInfo } from '../domain/skills.js';
import { matchesPattern } from '../domain/text.js';
import type { BriefingRequest } from '../runs/briefing.js';
import type { Freezing } from '../runs/freeze.js';
import type { Foundation } from '../runs/services.js';
import { broughtTools } from './brought-tools.js';
import { BuiltInSkills } from './built-in.js';
import { type Found, SkillFolders } from './folders.js';
import { listInstalled } from './installed.js';
import { searchSkills } from './search.js';
import { type Skill, readSkill, writeSkillTree } from './skill.js';
import { describeOffer, describeSuggestions, presentSkill } from './wording.js';

const MAX_SUGGESTED = 5;

export interface Listed {
  info: SkillInfo;
  /** Only if it is available. */
  skill?: Skill;
}

type Candidate = Pick<SkillInfo, 'source' | 'location' | 'installed'> & { skill?: Skill; reason?: string };

export class Skills {
  #readers: { folders: SkillFolders; builtIn: BuiltInSkills; since: number } | undefined;
  #reported = new Set<string>();

  constructor(
    private readonly services: Foundation,
    private readonly dataDir: string,
  ) {}

  /** What they remember may be in no run, and so be collected. Reading it anew stores it anew. */
  #freshReaders() {
    const { store, config } = this.services;
    if (!this.#readers || Date.now() - this.#readers.since > durationMs(config.file.housekeeping.grace) / 2) {
      const folders = new SkillFolders(store.blobs, this.dataDir);
      this.#readers = { folders, builtIn: new BuiltInSkills(store.blobs, folders), since: Date.now() };
    }
    return this.#readers;
  }

  /** Today's skills. Of those with one name the first wins, so no agent can replace one of the operator's. */
  async catalogue(tenant: string): Promise<Listed[]> {
    const { store, config } = this.services;
    const readers = this.#freshReaders();
    const [configured, builtIn, rows] = await Promise.all([
      Promise.all(config.file.skills.map((folder) => readers.folders.read(folder))),
      readers.builtIn.read(),
      listInstalled(store.db, tenant),
    ]);
    this.#reportSkipped([...configured.flat(), ...builtIn]);
    const candidates: Candidate[] = configured
      .flat()
      .map((found) => ({ ...found, source: 'config', installed: null }));
    for (const { name, tree, run_id, installed_at } of rows) {
      const installed = { at: timestamp(installed_at), run_id };
      const skill = await readSkill(store.blobs, tree, name);
      candidates.push({ source: 'installed', location: null, installed, skill });
    }
    for (const found of builtIn) candidates.push({ ...found, source: 'built_in', installed: null });
    return rank(candidates);
  }

  /** Gives a new run its skills. Throws a `Refusal`. */
  async freeze(freezing: Freezing): Promise<AgentDefinition> {
    const { definition, tenant, agent } = freezing;
    const { offer, preload, max_listed } = freezing.settings.skills;
    const canLoad = ({ name }: { name: string }) => name === 'load_skill';
    if (!definition.tools.some(canLoad) && preload.length === 0) return definition;

    const { store, config } = this.services;
    const catalogue = await this.catalogue(tenant);
    const preloaded = [...new Set(preload)].map((name) => findPreloaded(catalogue, name, agent));
    const tools = [
      ...definition.tools,
      ...broughtTools([...config.tools.specs.values()], preloaded, freezing),
    ];
    const offered = (tools.some(canLoad) ? catalogue : [])
      .flatMap(({ skill }) => (skill && !skill.isPreloadOnly && !preloaded.includes(skill) ? [skill] : []))
      .filter(({ name }) => offer.some((pattern) => matchesPattern(pattern, name)));
    const unlisted = offered.length > max_listed;
    const tree = await writeSkillTree(store.blobs, [...preloaded, ...offered]);
    const equipped = { ...definition, tools, environment: { ...definition.environment, skills: tree } };
    const bodies = await Promise.all(preloaded.map((skill) => presentSkill(store.blobs, skill, equipped)));
    return {
      ...equipped,
      instructions: [definition.instructions, ...bodies, describeOffer(offered, unlisted)]
        .filter(Boolean)
        .join('\n\n'),
      skills: {
        tree,
        preloaded: preloaded.map(({ name }) => name),
        unlisted,
        memory: [...new Set(preloaded.flatMap(({ memory }) => memory ?? []))],
      },
    };
  }

  /** Lines of status that name the skills that bear on an input. */
  async suggest({ definition: { skills }, query }: BriefingRequest): Promise<string[]> {
    if (!skills?.unlisted) return [];
    return [describeSuggestions(await searchSkills(this.services.store.blobs, skills, query, MAX_SUGGESTED))];
  }

  /** Each once, and not at every run. */
  #reportSkipped(found: Found[]): void {
    const messages = found.flatMap((each) =>
      each.skill ? [] : [`The skill ${each.location} is skipped: ${each.reason}`],
    );
    for (const message of messages) if (!this.#reported.has(message)) this.services.log.warn(message);
    this.#reported = new Set(messages);
  }
}

function rank(candidates: Candidate[]): Listed[] {
  const winners = new Map<string, string>();
  const listed = candidates.map(({ skill, reason, ...origin }): Listed => {
    const name = skill?.name ?? basename(origin.location ?? '');
    const winner = skill && winners.get(name);
    if (skill && !winner) winners.set(name, origin.location ?? 'an installed skill');
    const info: SkillInfo = {
      name,
      status: !skill ? 'skipped' : winner ? 'overridden' : 'available',
      reason: winner ? `${winner} has the same name` : (reason ?? null),
      ...origin,
      description: skill?.description ?? null,
      version: skill?.entry.hash ?? null,
      warnings: skill?.warnings ?? [],
    };
    return winner ? { info } : { info, skill };
  });
  return listed.sort(({ info: a }, { info: b }) => Number(a.name > b.name) - Number(a.name < b.name));
}

/** Without it the agent would be another, so the run is refused. */
function findPreloaded(catalogue: Listed[], name: string, agent: string): Skill {
  const named = catalogue.filter(({ info }) => info.name === name);
  // A broken override must not quietly give way to the skill that it was written to replace.
  const found = named.find(({ skill, info }) => skill ?? info.status === 'skipped');
  if (found?.skill) return found.skill;
  throw Refusal.ofField(
    `agents.${agent}.skills.preload`,
    found
      ? `the skill "${name}" is skipped: ${found.info.reason}`
      : `no skill named "${name}"; GET /v1/skills lists them`,
  );
}
