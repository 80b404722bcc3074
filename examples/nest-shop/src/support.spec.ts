import { Injectable, type ModuleMetadata, Scope } from '@nestjs/common';
import { ExpressAdapter } from '@nestjs/platform-express';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { Test } from '@nestjs/testing';
import { AgentTool, Perdure, PerdureApp, PerdureModule } from 'perdure/nestjs';
import { type TestService, call, say, startTestService } from 'perdure-service/testing';
import { Orders } from './orders';
import { SupportController, SupportTools, agents } from './support';

const SHOP_SECRET = `whsec_${Buffer.alloc(32, 7).toString('base64')}`;
const shop = (): ModuleMetadata => ({
  imports: [PerdureModule.forRootAsync({ useFactory: () => ({ agents, secret: SHOP_SECRET }) })],
  controllers: [SupportController],
  providers: [Orders, SupportTools],
});

jest.setTimeout(120_000);
let service: TestService;
afterEach(() => service.stop());

test.each([
  ['Express', () => new ExpressAdapter()],
  ['Fastify', () => new FastifyAdapter()],
])('on %s, a customer’s request leads to a refund once it is approved', async (_name, adapter) => {
  // The service starts after the shop, so the shop's client is that of the test.
  const client: Pick<TestService['client'], 'submit'> = { submit: (task) => service.client.submit(task) };
  const module = await Test.createTestingModule(shop()).overrideProvider(Perdure).useValue(client).compile();
  const app = module.createNestApplication(adapter());
  try {
    await app.listen(0, '127.0.0.1');
    const url = await app.getUrl();
    service = await startTestService({
      config: {
        secrets: { shop: { env: 'SHOP_SECRET' } },
        apps: { shop: { url: `${url}/perdure`, secret: 'shop' } },
      },
      env: { SHOP_SECRET },
    });
    service.model.script(call('refund', { order: 'A-7' }), say('It is refunded.'));

    const body = JSON.stringify({ text: 'Order A-7 never came' });
    const headers = { 'content-type': 'application/json' };
    const response = await fetch(`${url}/support`, { method: 'POST', headers, body });
    const run = await service.settle((await response.json()) as { id: string });
    expect(run.waiting_for).toEqual(['approval']);
    expect(app.get(Orders).refunds).toEqual([]);

    expect((await service.decide(run, { decision: 'approve' })).output).toBe('It is refunded.');
    expect(app.get(Orders).refunds).toEqual([{ customer: 'cus_17', order: 'A-7' }]);
    expect((await fetch(`${url}/perdure`, { method: 'POST', headers, body })).status).toBe(401);
  } finally {
    await app.close();
  }
});

@Injectable({ scope: Scope.REQUEST })
class Counter {
  #count = 0;

  @AgentTool({ name: 'refund', description: 'Counts its calls', effect: 'read' })
  count() {
    return ++this.#count;
  }
}

test('a provider with the scope of a request is made anew for each call', async () => {
  const module = await Test.createTestingModule({ imports: shop().imports, providers: [Counter] }).compile();
  service = await startTestService({ app: module.get(PerdureApp) });
  service.model.script(call('refund'), call('refund'), ({ messages }) =>
    say(messages.flatMap(({ role, text }) => (role === 'tool' ? text : [])).join()),
  );
  const run = await service.run({ agent: 'support', input: 'Count', context: { customer: 'cus_17' } });
  expect(run.output).toBe('1,1');
});
