import type { CallPlugin } from './calls/executor.js';
import type { LifecyclePlugin } from './lifecycle/plugin.js';
import type { ModelPlugin } from './model/model-steps.js';

/** Everything that a feature's service can add to the kernel. Policy, fencing and money are not among it. */
export interface Plugin extends LifecyclePlugin, ModelPlugin, CallPlugin {}
