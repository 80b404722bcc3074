// The real processes, and the ways to hurt them. Each outage goes into the ledger before its signal is sent.
import { rmSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { stringify } from 'yaml';
import { objectsOf } from '../../src/platform/store/store.js';
import { type Defer, scratchDir } from '../support/scratch.js';
import { startS3 } from '../support/seaweed.js';
import { Service } from '../support/service-process.js';
import { startTemporal } from '../support/temporal.js';
import { until } from '../support/until.js';
import { type Setting, chaosConfig, chargeModule } from './config.js';
import { type Ledger, type Outage, now } from './ledger.js';
import { startPostgres } from './postgres.js';

/** These only end a hang. Four processes that start together on busy cores have taken over a minute. */
const [MAX_START_MS, MAX_EXIT_MS] = [300_000, 90_000];

export interface Programs {
  postgresBin: string;
  weed: string;
  /** The command to run in place of this build's. */
  perdure?: string;
}

/** Something that suffers one fault at a time. */
export class Target {
  isBusy = false;

  constructor(protected readonly ledger: Ledger) {}

  protected async during(kind: Outage['kind'], of: string, fault: () => Promise<unknown>): Promise<void> {
    const outage = { kind, of, from: now(), to: Infinity };
    this.ledger.outages.push(outage);
    this.isBusy = true;
    await fault();
    this.isBusy = false;
    outage.to = now();
  }
}

export class Server extends Target {
  constructor(
    ledger: Ledger,
    private readonly name: string,
    private readonly control: {
      stop(isCrash: boolean): Promise<unknown>;
      start(): Promise<unknown>;
      wipe?(): void;
    },
  ) {
    super(ledger);
  }

  restart(downMs: number, isCrash = true): Promise<void> {
    return this.during('down', this.name, async () => {
      await this.control.stop(isCrash);
      await sleep(downMs);
      await this.control.start();
    });
  }

  /** It comes back with nothing. Attempts from before go on until their next heartbeat, so the outage lasts that long. */
  lose(): Promise<void> {
    return this.during('down', this.name, async () => {
      await this.control.stop(true);
      this.control.wipe?.();
      await this.control.start();
      await sleep(10_000);
    });
  }
}

/** An API or a worker, with the supervisor that starts it again. */
export class Member extends Target {
  name = '';
  /** While it is not, its port may be anyone's. */
  isUp = false;
  #starts = 0;
  #pastLogs = '';

  constructor(
    ledger: Ledger,
    readonly service: Service,
    private readonly role: 'api' | 'worker',
    readonly slot: string,
    private readonly stopping: AbortSignal,
  ) {
    super(ledger);
  }

  get log(): string {
    return this.#pastLogs + this.service.stderr;
  }

  async start(): Promise<void> {
    const { service } = this;
    for (;;) {
      this.stopping.throwIfAborted();
      const from = now();
      this.#pastLogs = this.log;
      this.name = service.env.MODEL_KEY = `${this.slot}-start-${++this.#starts}`;
      try {
        await service.start('--role', this.role, '--drain', '1');
        break;
      } catch (error) {
        // The service does not start without its database.
        if (!this.ledger.outages.some(({ of, to }) => of === 'database' && to > from))
          throw new Error(`${this.name} did not start:\n${service.stderr}`, { cause: error });
        await service.kill();
        await sleep(500);
      }
    }
    this.isUp = true;
    void service.exited.then((code) => {
      if (this.isUp && !this.stopping.aborted) this.#revive(code);
      this.isUp = false;
    });
  }

  /** The trial has failed, but it may have more to show. */
  #revive(code: number | null): void {
    const { ledger, name, service } = this;
    ledger.mishaps.push(`${name} exited by itself (${code}): ${service.stderr.slice(-1000)}`);
    const restart = async () => {
      while (this.isBusy) await sleep(100);
      if (this.name === name) await this.restart('SIGKILL');
    };
    restart().catch((error) => this.stopping.aborted || ledger.mishaps.push(String(error)));
  }

  restart(signal: 'SIGKILL' | 'SIGTERM', downMs = 0): Promise<void> {
    return this.during('ended', this.name, async () => {
      this.isUp = false;
      const code = await Promise.race([
        this.service.kill(signal),
        sleep(MAX_EXIT_MS, 'none', { ref: false }),
      ]);
      if (signal === 'SIGTERM' && code !== 0)
        this.ledger.mishaps.push(`${this.name} did not stop cleanly on SIGTERM (exit code: ${code})`);
      await this.service.kill();
      await sleep(downMs);
      await this.start();
    });
  }

  /** Saves a config, first with a fault in it if `isFumbled`, and waits until the process has read it. */
  reload(config: object, isFumbled = false): Promise<void> {
    const { service } = this;
    const save = async (text: string, message: string) => {
      const from = service.stderr.length;
      service.write('perdure.yaml', text);
      await until(`${this.name} to say "${message}"`, () => service.stderr.includes(message, from));
    };
    return this.during('reloading', this.name, async () => {
      if (isFumbled) await save('agents: [', 'the config was not reloaded');
      await save(
        stringify((service.config = config), { aliasDuplicateObjects: false }),
        'the config was reloaded',
      );
    });
  }

  freeze(thaw: Promise<unknown>): Promise<void> {
    return this.during('frozen', this.name, async () => {
      this.service.process.kill('SIGSTOP');
      await thaw.finally(() => this.service.process.kill('SIGCONT'));
    });
  }
}

export type Cluster = Awaited<ReturnType<typeof startCluster>>;

export async function startCluster(
  defer: Defer,
  {
    programs,
    setting,
    ledger,
    stopping,
  }: { programs: Programs; setting: Setting; ledger: Ledger; stopping: AbortSignal },
) {
  const dir = scratchDir(defer);
  // One after another, since a port that one has chosen and not yet opened could be given to the next.
  const s3 = await startS3(defer, programs.weed);
  // The product would try again and go on, so only the database can say that two of its transactions locked each other out.
  const postgres = await startPostgres(defer, programs.postgresBin, (log) => {
    if (log.includes('deadlock detected')) ledger.mishaps.push(log);
  });
  const firstTemporal = await startTemporal(defer, { dir });
  const { address, port } = firstTemporal;
  let temporal = firstTemporal;

  const member = (role: 'api' | 'worker', slot: string) => {
    const service = new Service(defer, chaosConfig(setting));
    service.write('charge.mjs', chargeModule(setting.outside));
    service.env.WEBHOOK_SECRET = `whsec_${btoa('a signing key for the chaos work')}`;
    service.logLimitMs = MAX_START_MS;
    service.bin = programs.perdure ?? service.bin;
    Object.assign(service.env, s3.envFor('chaos'), { DATABASE_URL: postgres.url, TEMPORAL_ADDRESS: address });
    return new Member(ledger, service, role, `${role}-${slot}`, stopping);
  };
  const apis = [member('api', 'a'), member('api', 'b')] as const;
  const workers = [member('worker', 'a'), member('worker', 'b')] as const;
  await Promise.all([...apis, ...workers].map((each) => each.start()));

  return {
    apis,
    workers,
    temporalAddress: address,
    blobs: await objectsOf(dir, s3.envFor('chaos')),
    database: new Server(ledger, 'database', {
      stop: (isCrash) => postgres.stop(isCrash ? 'immediate' : 'fast'),
      start: async () => stopping.aborted || postgres.start(),
    }),
    temporal: new Server(ledger, 'temporal', {
      stop: () => temporal.stop(),
      wipe: () => rmSync(dir, { recursive: true }),
      // Some outgoing connection may have its port for a moment.
      start: () =>
        until(
          'Temporal to start again',
          () =>
            stopping.aborted ||
            startTemporal(defer, { dir, port }).then(
              (server) => (temporal = server),
              () => false,
            ),
        ),
    }),
  };
}
