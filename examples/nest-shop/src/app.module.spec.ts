import { Test } from '@nestjs/testing';
import { PerdureApp } from 'perdure/nestjs';
import { call, say, startTestService } from 'perdure-service/testing';
import { AppModule } from './app.module';
import { Orders } from './orders';

test('a refund is made once it is approved', async () => {
  const module = await Test.createTestingModule({ imports: [AppModule] }).compile();
  const refund = jest.spyOn(module.get(Orders), 'refund');
  const service = await startTestService({ app: module.get(PerdureApp) });
  try {
    service.model.script(call('refund', { order: 'A-7' }), say('Done.'));
    const run = await service.run({ agent: 'support', input: 'Refund A-7', context: { customer: 'cus_17' } });
    await service.decide(run, { decision: 'approve' });
    expect(refund).toHaveBeenCalledWith('cus_17', 'A-7');
  } finally {
    await service.stop();
  }
}, 120_000);
