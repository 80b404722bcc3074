import type { Feature } from '../shared/feature.js';
import { referencesIn, signalSettings, waitTools } from './settings.js';
import { Signals } from './signals.js';
import { SignalsController } from './signals.controller.js';
import { SignalWaits } from './waits.js';

/** Signals from outside, and the tools `type: wait` that wait for them. */
export const signals: Feature = {
  settings: signalSettings,
  toolTypes: [waitTools],
  load({ config }) {
    config.tools.addSource('wait', {
      isListed: () => true,
      contextKeys: ({ source }) =>
        referencesIn(source.key).flatMap((path) => /^context\.(.+)/.exec(path)?.[1] ?? []),
    });
  },
  providers: [Signals],
  controllers: [SignalsController],
  plugin: SignalWaits,
};
