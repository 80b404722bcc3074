import { housekeeping } from '../housekeeping/feature.js';
import type { Feature } from '../shared/feature.js';
import { tools } from '../tools/feature.js';
import { installSkill } from './install-tool.js';
import { loadSkill } from './load-tool.js';
import { Skills, skillSettings } from './skills.js';
import { SkillsController } from './skills.controller.js';

/** Folders of instructions that an agent loads when it needs them. */
export const skills: Feature = {
  uses: [tools, housekeeping],
  settings: skillSettings,
  tools: [loadSkill, installSkill],
  controllers: [SkillsController],
  plugin: Skills,
};
