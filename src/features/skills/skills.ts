import { basename } from 'node:path';
import { Injectable } from '@nestjs/common';
import type { AgentDefinition, ToolSpec } from '../../domain/definition.js';
import { Refusal } from '../../domain/refusal.js';
import { durationMs, timestamp } from '../../domain/scalars.js';
import {
  type RunSkill,
  type SkillCheck,
  type SkillDetail,
  type SkillDraft,
  type SkillInfo,
  SkillPaths,
} from '../../domain/skills.js';
import { matchesPattern } from '../../domain/text.js';
import {
  type Briefer,
  type BriefingRequest,
  type Freezing,
  LiveConfig,
  type Plugin,
  definitionOf,
  findRun,
  instructionPartsOf,
} from '../../kernel/index.js';
import { Log } from '../../platform/service/log.js';
import { ThisProcess } from '../../platform/service/process.js';
import { Store } from '../../platform/store/store.js';
import { pack, unpack } from '../../platform/store/tables.js';
import { describeEntry } from '../../platform/workspace/describe.js';
import { housekeepingSettings } from '../housekeeping/settings.js';
import { defineSettings } from '../shared/settings.js';
import { BuiltInSkills, type Found, SkillFolders } from './folders.js';
import { listInstalled } from './installed.js';
import { searchSkills } from './search.js';
import {
  type Skill,
  SkillError,
  filesOf,
  parseManifest,
  readSkill,
  versionsIn,
  writeSkillTree,
} from './skill.js';
import { describeOffer, describeSuggestions, presentSkill, stateSkills } from './wording.js';

const MAX_SUGGESTED = 5;

export const skillSettings = defineSettings(
  {
    skills: SkillPaths.describe(
      'Folders that hold skills, one in each subfolder. A relative path starts at the config file',
    ),
  },
  ({ skills }, { resolve }) => skills.map(resolve),
);

export interface Listed {
  info: SkillInfo;
  /** Set only if the skill is available. */
  skill?: Skill;
}

type Candidate = Pick<SkillInfo, 'source' | 'location' | 'installed'> & { skill?: Skill; reason?: string };

/** The skills that a tenant has today, and those that each new run gets. */
@Injectable()
export class Skills implements Plugin {
  readonly briefer: Briefer = {
    isWantedBy: ({ skills }) => skills !== undefined,
    brief: (request) => this.#suggest(request),
  };
  #readers: { folders: SkillFolders; builtIn: BuiltInSkills; since: number } | undefined;
  #reported = new Set<string>();

  constructor(
    readonly store: Store,
    private readonly live: LiveConfig,
    private readonly process: ThisProcess,
    private readonly log: Log,
  ) {}

  /** The readers cache blobs that no run may use, so they are replaced before housekeeping can delete those. */
  #freshReaders() {
    const graceMs = durationMs(housekeepingSettings.of(this.live.current).grace);
    if (!this.#readers || Date.now() - this.#readers.since > graceMs / 2) {
      const folders = new SkillFolders(this.store.blobs, this.process.dataDir);
      this.#readers = { folders, builtIn: new BuiltInSkills(this.store.blobs, folders), since: Date.now() };
    }
    return this.#readers;
  }

  /** Today's skills. Of those with one name the first wins, so no agent can replace one of the operator's. */
  async catalogue(tenant: string): Promise<Listed[]> {
    const config = this.live.current;
    const readers = this.#freshReaders();
    const [configured, builtIn, rows] = await Promise.all([
      Promise.all(skillSettings.of(config).map((folder) => readers.folders.read(folder))),
      readers.builtIn.read(),
      listInstalled(this.store.db, tenant),
    ]);
    this.#reportSkipped([...configured.flat(), ...builtIn]);
    const candidates: Candidate[] = configured
      .flat()
      .map((found) => ({ ...found, source: 'config', installed: null }));
    for (const { name, tree, run_id, installed_at } of rows) {
      const installed = { at: timestamp(installed_at), run_id };
      const skill = await readSkill(this.store.blobs, tree, name);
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

    const config = this.live.current;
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
    const tree = await writeSkillTree(this.store.blobs, [...preloaded, ...offered]);
    const equipped = { ...definition, tools, environment: { ...definition.environment, skills: tree } };
    const bodies = await Promise.all(
      preloaded.map((skill) => presentSkill(this.store.blobs, skill, equipped)),
    );
    const builtIn = catalogue.flatMap(({ info, skill }) =>
      skill && info.source === 'built_in' ? [skill] : [],
    );
    const stated = await stateSkills(this.store.blobs, preloaded, unlisted ? null : offered, builtIn);
    return {
      ...equipped,
      stated: { ...instructionPartsOf(definition), skills: stated },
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
  async #suggest({ definition: { skills }, query }: BriefingRequest): Promise<string[]> {
    if (!skills?.unlisted) return [];
    return [describeSuggestions(await searchSkills(this.store.blobs, skills, query, MAX_SUGGESTED))];
  }

  /** Logs each skipped skill once, and not at every run. */
  #reportSkipped(found: Found[]): void {
    const messages = found.flatMap((each) =>
      each.skill ? [] : [`The skill ${each.location} is skipped: ${each.reason}`],
    );
    for (const message of messages) if (!this.#reported.has(message)) this.log.warn(message);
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

/** Throws a `Refusal` if the skill is missing, since the agent would behave differently without it. */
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

/** Published skills name the tools of the agent that they were written for. */
const OUR_NAMES = new Map([
  ['Bash', 'shell'],
  ['Read', 'read_file'],
  ['Write', 'write_file'],
  ['Edit', 'edit_file'],
  ['Glob', 'list_files'],
  ['Grep', 'search_files'],
  ['WebFetch', 'web_fetch'],
  ['WebSearch', 'web_search'],
]);

/**
 * The tools that preloaded skills add: those that a skill asks for, that the operator lets skills bring, and
 * that the request has not left out. Their calls are judged like any other.
 */
function broughtTools(
  all: ToolSpec[],
  preloaded: Skill[],
  { settings, overrides, definition }: Freezing,
): ToolSpec[] {
  if (definition.strategy === 'single') return [];
  const asked = preloaded.flatMap(({ allowedTools }) =>
    allowedTools.map((name) => OUR_NAMES.get(name) ?? name),
  );
  return all.filter(
    ({ name }) =>
      !definition.tools.some((own) => own.name === name) &&
      [asked, settings.skills.tools, overrides.tools ?? ['*']].every((patterns) =>
        patterns.some((pattern) => matchesPattern(pattern, name)),
      ),
  );
}

export async function getSkill(skills: Skills, tenant: string, name: string): Promise<SkillDetail> {
  const found = (await skills.catalogue(tenant)).find(({ skill }) => skill?.name === name);
  if (!found?.skill) throw new Refusal('not_found', `There is no skill "${name}".`);
  const { body, allowedTools, memory, entry } = found.skill;
  const files = (await filesOf(skills.store.blobs, entry)).map((file) =>
    describeEntry(file.names, file.entry),
  );
  return { ...found.info, body, allowed_tools: allowedTools, memory: memory ?? null, files };
}

export function checkDraft({ content, folder }: SkillDraft): SkillCheck {
  try {
    const { name, description, warnings } = parseManifest(Buffer.from(content), folder);
    return { valid: true, reason: null, name, description, warnings };
  } catch (error) {
    if (!(error instanceof SkillError)) throw error;
    return { valid: false, reason: error.message, name: null, description: null, warnings: [] };
  }
}

export async function skillsOfRun({ db, blobs }: Store, tenant: string, runId: string): Promise<RunSkill[]> {
  const { skills } = await definitionOf(db, await findRun(db, tenant, runId));
  if (!skills) return [];
  const rows = await db
    .selectFrom('steps')
    .select(['step', 'arguments'])
    .where('run_id', '=', runId)
    .where('kind', '=', 'tool')
    .where('name', '=', pack('load_skill'))
    .where('status', '=', 'completed')
    // What a replay inherited was loaded at the original run's version.
    .where('reused', '=', 0)
    .orderBy('step')
    .execute();
  const loads = rows.map((row) => ({ step: row.step, name: unpack(row.arguments)?.name }));
  return [...(await versionsIn(blobs, skills.tree))].map(([name, version]) => ({
    name,
    version,
    preloaded: skills.preloaded.includes(name),
    loaded_at_steps: loads.filter((load) => load.name === name).map(({ step }) => step),
  }));
}
