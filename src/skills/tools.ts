import type { BuiltIn } from '../tools/built-in.js';
import { installSkill } from './install-tool.js';
import { loadSkill } from './load-tool.js';

export const SKILL_TOOLS: BuiltIn[] = [loadSkill, installSkill];
