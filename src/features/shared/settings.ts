// How a feature has sections of its own in the config.
import { z } from 'zod';
import { Network } from '../../domain/environment.js';
import { writtenAs } from '../../domain/written.js';
import type { Config } from '../../kernel/index.js';
import type { Log } from '../../platform/service/log.js';
import type { BuiltIn } from './built-in.js';

/** Something that lives for as long as one load of the config is in use. */
export interface Attachment {
  /** Called if the whole config has turned out to be sound. */
  onLoaded?(): Promise<void>;
  /** Asked every few seconds, for a part of the config that is in no file. True has the config loaded again. */
  hasChanged?(): Promise<boolean>;
  close?(): void;
}

/** One load of the config, while it is being put together. */
export interface Loading {
  config: Config;
  dataDir: string;
  log: Log;
  /** Whether this process calls models and tools, and so needs their files and credentials. */
  isWorker: boolean;
  servesApi: boolean;
  /** Whether the file has any agent, or names something that will bring some. */
  hasOwnAgents: boolean;
  /** Every feature's built-in tools. */
  builtIns: BuiltIn[];
  /** Makes a path absolute. A relative one starts at the config file. */
  resolve: (path: string) => string;
  /** An edit to any of these files is to reload the config. */
  watchFiles: (paths: string[]) => void;
  attach: (attachment: Attachment) => void;
  /**
   * Whether to take in a part that is not the operator's own, such as an app's new description. If the config then has
   * a fault, it is loaded again with this answering no, so that the part cannot hold up the operator's edits.
   */
  mayTry: (part: string) => boolean;
  /** Records what is wrong, without keeping the config from loading. */
  report: (problem: string) => void;
  /** Imports from a user's module into this process. An edit to that file then reloads the config. */
  importModule: (path: string, exportName?: string) => Promise<unknown>;
  /** Records what is wrong with a field, if `message` is text. All faults are reported together. */
  fault: (field: string, message: string | false | undefined) => void;
  /** Records a fault for each of these secrets that has no value in this process. */
  needSecrets: (names: string[]) => void;
  /** Gives a tool, or a pattern of tools, to the `default` agent. */
  offerByDefault: (name: string) => void;
}

export interface Settings<Loaded = unknown> {
  shape: z.ZodRawShape;
  load(sections: unknown, loading: Loading): Loaded | Promise<Loaded>;
  /** What `load` made of these sections in this config. */
  of(config: Pick<Config, 'sections'>): Loaded;
}

/** `shape` has the top-level keys, and `load` makes of their parsed values what the feature works with. */
export function defineSettings<Shape extends z.ZodRawShape, Loaded>(
  shape: Shape,
  load: (sections: z.output<z.ZodObject<Shape>>, loading: Loading) => Loaded | Promise<Loaded>,
): Settings<Loaded> {
  const settings: Settings<Loaded> = { shape, load, of: (config) => config.sections.get(settings) as Loaded };
  return settings;
}

/** A section of named entries. In YAML, one with all of its entries commented out reads as null. */
export function namedEntries<Entry extends z.ZodType>(key: z.ZodString, entry: Entry) {
  return z
    .record(key, entry)
    .nullish()
    .transform((entries) => new Map(Object.entries(entries ?? {})));
}

/** A section that may be left out, or left empty. */
export function optionalSection<Section extends z.ZodType>(schema: Section) {
  return writtenAs(
    schema.nullable(),
    z.preprocess((value) => value ?? {}, schema),
  );
}

/** The keys that several features read. */
export const siteSettings = defineSettings(
  {
    public_url: z
      .url({ protocol: /^https?$/ })
      .optional()
      .describe(
        'The address at which people and other services reach this service. Links and callback URLs start with it',
      ),
    outbound: optionalSection(
      z.strictObject({
        allow: Network.shape.allow.describe('Private addresses that may be reached, such as `10.0.0.5:8080`'),
        private: Network.shape.private.describe(
          'Private address ranges that may be reached, such as `10.1.0.0/16`',
        ),
      }),
    ).describe('The private addresses that a URL from a caller, such as a tenant’s webhook, may lead to'),
  },
  ({ public_url, outbound }) => ({ public_url, outbound }),
);

/** The address at which people reach a path of the service, if the config has a `public_url`. */
export function publicUrlOf(config: Pick<Config, 'sections'>, path: string): string | null {
  const base = siteSettings.of(config).public_url;
  return base ? `${base.replace(/\/+$/, '')}/${path}` : null;
}
