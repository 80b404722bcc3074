import { createZodDto } from 'nestjs-zod';
import { z } from 'zod';
import { BudgetChange } from '../../domain/budget.js';
import { RunEvent } from '../../domain/event.js';
import { OrdinalPageQuery, pageSchema } from '../../domain/page.js';
import { ReplayRequest, Run, RunQuery, Submission } from '../../domain/run.js';
import { Step } from '../../domain/step.js';

const WaitQuery = z.strictObject({
  wait: z.coerce
    .number()
    .min(0)
    .max(3600)
    .default(0)
    .describe('Seconds to hold while the run is `queued` or `running`'),
});

export class SubmissionDto extends createZodDto(Submission) {}
export class ReplayRequestDto extends createZodDto(ReplayRequest) {}
export class BudgetChangeDto extends createZodDto(
  BudgetChange.refine((limits) => Object.keys(limits).length > 0, 'give at least one limit, such as max_usd'),
) {}
export class WaitQueryDto extends createZodDto(WaitQuery) {}
export class RunQueryDto extends createZodDto(RunQuery) {}
export class OrdinalPageQueryDto extends createZodDto(OrdinalPageQuery) {}

export class RunDto extends createZodDto(Run) {}
export class RunPageDto extends createZodDto(pageSchema(Run)) {}
export class StepPageDto extends createZodDto(pageSchema(Step)) {}
export class EventPageDto extends createZodDto(pageSchema(RunEvent)) {}
