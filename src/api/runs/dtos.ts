import { z } from 'zod';
import { BudgetChange } from '../../domain/budget.js';
import { RunEvent } from '../../domain/event.js';
import { OrdinalPageQuery, pageSchema } from '../../domain/page.js';
import { Message, ReplayRequest, Run, RunQuery, Submission } from '../../domain/run.js';
import { Step } from '../../domain/step.js';
import { dto } from '../dto.js';
import { ModelRequest } from '../../domain/prompt.js';
import { RecordedRun, Recording } from '../../domain/recording.js';

const WaitQuery = z.strictObject({
  wait: z.coerce
    .number('expected a number of seconds')
    .min(0)
    .max(3600)
    .default(0)
    .describe('Seconds to hold while the run is `queued` or `running`'),
});

export class SubmissionDto extends dto(Submission) {}
export class MessageDto extends dto(Message) {}
export class ReplayRequestDto extends dto(ReplayRequest) {}
export class BudgetChangeDto extends dto(
  BudgetChange.refine((limits) => Object.keys(limits).length > 0, 'give at least one limit, such as max_usd'),
) {}
export class WaitQueryDto extends dto(WaitQuery) {}
export class RunQueryDto extends dto(RunQuery) {}
export class OrdinalPageQueryDto extends dto(OrdinalPageQuery) {}

export class RunDto extends dto(Run) {}
export class RunPageDto extends dto(pageSchema(Run)) {}
export class StepPageDto extends dto(pageSchema(Step)) {}
export class EventPageDto extends dto(pageSchema(RunEvent)) {}
export class PlanDto extends dto(
  z.object({ plan: z.unknown().describe('Null if the strategy has published none') }),
) {}
export class EventQueryDto extends dto(
  OrdinalPageQuery.extend({
    type: z
      .string()
      .regex(/^[a-z.]{1,32}$/)
      .optional()
      .describe('Of a list: only this type'),
  }),
) {}
export class InputPageDto extends dto(pageSchema(z.object({ text: z.string() }))) {}
export class ModelRequestDto extends dto(ModelRequest) {}
export class ExportQueryDto extends dto(
  z.strictObject({
    context: z.stringbool().default(false).describe('Keeps the values of `context`; for admins'),
  }),
) {}
/** `runs` is described as a plain list, since some tools for OpenAPI cannot read a tuple with a rest. */
export class RecordingDto extends dto(
  Recording.extend({ runs: z.array(RecordedRun).min(1).describe('The run, then its sub-agents') }),
) {}
