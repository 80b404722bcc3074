import type { BuiltIn } from '../tools/built-in.js';
import { gitClone } from './clone.js';
import { gitCommit } from './commit.js';
import { gitPush } from './push.js';

export const GIT_TOOLS: BuiltIn[] = [gitClone, gitCommit, gitPush];
