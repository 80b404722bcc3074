import { ThisProcess, VERSION } from '../../platform/service/process.js';
import type { Feature } from '../shared/feature.js';
import { MetricsController } from './metrics.controller.js';
import { TRACER, Telemetry } from './telemetry.js';
import { openTracer } from './tracer.js';

/** Traces and metrics of requests, runs and steps. */
export const telemetry: Feature = {
  providers: [
    {
      provide: TRACER,
      inject: [ThisProcess],
      useFactory: ({ env }: ThisProcess) => openTracer(env, VERSION),
    },
  ],
  probes: [MetricsController],
  plugin: Telemetry,
};
