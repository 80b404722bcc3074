import { describe, expect, test } from '@jest/globals';
import { useDirected } from '../support/directed.js';
import { answer, use } from '../support/outside.js';
import { approveNext, systemOf, toolsOf } from '../support/trees.js';

const { outside, service, newName } = useDirected();

describe('an agent made through the API', () => {
  test('has versions, which a run can name, and outlives its deletion only in live runs', async () => {
    const put = (body: object) => service.request('PUT', '/v1/agents/greeter', { base: 'clerk', ...body });
    expect((await put({ instructions: 'ONE' })).json).toMatchObject({ version: 1, source: 'api' });
    expect((await put({ instructions: 'ONE' })).json.version).toBe(1);
    expect((await put({ instructions: 'TWO', if_version: 1 })).json.version).toBe(2);
    expect((await put({ instructions: 'LATE', if_version: 1 })).json.code).toBe('version_conflict');
    expect((await service.request('POST', '/v1/agents', { name: 'greeter', model: 'small' })).json.code).toBe(
      'agent_exists',
    );
    expect(
      (await service.get('/v1/agents/greeter/versions')).data.map(
        ({ definition }: any) => definition.instructions,
      ),
    ).toEqual(['ONE', 'TWO']);

    const task = outside.task(use('pay'), answer('ok'));
    const run = await service.submit(task, { agent: 'greeter@1' });
    await service.pending(run);
    expect((await service.request('DELETE', '/v1/agents/greeter')).status).toBe(204);
    await approveNext(service, run);
    expect(await service.reach(run, 'completed')).toMatchObject({ agent: 'greeter', agent_version: 1 });
    expect(systemOf(task.last)).toBe('Keep the books.\n\nONE');
    expect((await service.request('POST', '/v1/runs', { agent: 'greeter', input: 'x' })).json.code).toBe(
      'unknown_agent',
    );
    expect((await put({})).json.version).toBe(3);
  });

  test('cannot take the gates out of its base’s strategy, or have tools that its base is not offered', async () => {
    const post = (body: object) => service.request('POST', '/v1/agents', { name: newName(), ...body });
    for (const change of [{ strategy: 'react' }, { options: { steps: [{ id: 'pay', tool: 'pay' }] } }])
      expect((await post({ base: 'guarded', ...change })).json.detail).toMatch(/cannot be replaced/);
    expect((await post({ base: 'guarded', instructions: 'Be brief' })).status).toBe(201);
    expect((await post({ base: 'mute', strategy: 'react' })).json.tools).toEqual([]);
  });

  test('narrows the tools that skills bring too', async () => {
    const toolsWith = async (tools: string[]) => {
      const task = outside.task(answer('ok'));
      const { name } = await service.post('/v1/agents', { name: newName(), base: 'skilled', tools });
      await service.complete(task, { agent: name });
      return toolsOf(task.last);
    };
    expect([await toolsWith(['look']), await toolsWith(['read_file'])]).toEqual([['look'], ['read_file']]);
  });

  test('cannot reach past what its tenant may use', async () => {
    const { key } = await service.post('/v1/keys', { tenant: 'acme', roles: ['admin'] });
    const asAcme = { authorization: `Bearer ${key}` };
    const refusalOf = async (body: object, headers = asAcme) =>
      (await service.request('POST', '/v1/agents', { name: 'mine', ...body }, headers)).json.detail;
    expect(await refusalOf({ base: 'private' })).toMatch(/no agent named "private"/);
    expect(await refusalOf({ model: 'small', delegates: ['private'] })).toMatch(/no agent named "private"/);
    expect(await refusalOf({ model: 'small', tools: ['pay'] })).toMatch(/no tool named "pay"/);
    expect(await refusalOf({ base: 'coder', tools: ['pay'] })).toMatch(/no tool named "pay"/);
    expect(await refusalOf({ base: 'coder', mode: 'build-unsafe' })).toMatch(/nothing looser/);
    expect(await refusalOf({ base: 'clerk', approval: { policy: 'auto' } })).toMatch(/unknown key "policy"/);
    expect(await refusalOf({ base: 'clerk', network: { allow: ['*'] } })).toMatch(/unknown key "network"/);
    expect(await refusalOf({ name: 'clerk', model: 'small' })).toMatch(/config has an agent/);
    expect(
      await refusalOf({
        model: 'small',
        delegates: ['mine'],
        strategy: 'pipeline',
        options: { steps: [{ id: 'a', agent: 'mine' }] },
      }),
    ).toMatch(/mine → mine/);

    await service.post('/v1/agents', { name: 'mine', model: 'small' }, asAcme);
    const names = [];
    for (let cursor = ''; cursor !== null;) {
      const page = await service.get(`/v1/agents?limit=2${cursor && `&cursor=${cursor}`}`, asAcme);
      names.push(...page.data.map(({ name }: any) => name));
      cursor = page.next_cursor;
    }
    expect(names).toEqual(['clerk', 'free', 'base', 'coder', 'critic', 'mine']);
    expect((await service.request('GET', '/v1/agents/mine')).status).toBe(404);
  });
});
