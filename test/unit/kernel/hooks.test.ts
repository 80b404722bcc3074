import { expect, test } from '@jest/globals';
import { Denied, Hooks } from '../../../src/kernel/config/hooks.js';
import type { ToolRequest } from '../../../src/domain/middleware.js';
import { readCache } from '../../../src/features/middleware/read-cache.js';

const request: ToolRequest = {
  tenant: 't',
  agent: 'a',
  runId: 'r',
  step: 2,
  context: {},
  tool: 'web_fetch',
  effect: 'read',
  arguments: {},
};
const response = { text: 'private', isError: false, hasImages: false };

test.each([false, 'masked', { result: 'masked' }, { text: 1 }])(
  'a hook that returns %j denies',
  async (returned: any) => {
    const { after } = await new Hooks([{ afterTool: () => returned }], []).beforeTool(request);
    await expect(after(response)).rejects.toThrow(Denied);
  },
);

test('the cache does not give an agent what only another may reach', async () => {
  const hooks = new Hooks([], [readCache(new Map([['web_fetch', 60_000]]))]);
  await (await hooks.beforeTool(request)).after(response);
  expect((await hooks.beforeTool({ ...request, runId: 'later' })).answer).toBe('private');
  expect((await hooks.beforeTool({ ...request, agent: 'b' })).answer).toBeUndefined();
});
