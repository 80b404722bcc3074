import type { Stored } from './stored.js';

export interface RemoteTaskRow {
  /** Of the step that sent it, so that a replay which takes that step up finds it too. */
  idempotency_key: string;
  tenant: string;
  run_id: string;
  agent: string;
  /** In the remote agent's terms. `answered` marks the request for input that this call replied to, and `asked` the one that it ended on. */
  task: Stored<{ id: string; contextId: string; answered?: string; asked?: string }>;
  sent_at: number;
  deadline: number;
  /** Since when every question about it has failed. */
  failing_since: number | null;
  cancel_tries: number;
  /** The earliest that a cancel may next be tried. Null once the task is known to be over. */
  cancel_from: number | null;
}

export interface ProtocolTables {
  /** Chat completions whose reply has not gone out. */
  unanswered_chats: {
    id: string;
    /** Of the tenant, the key and the body. */
    fingerprint: string;
    /** The count in the latest request that took it. */
    retries: number;
    asked_at: number;
    /** Null until the run is stored. */
    run_id: string | null;
  };
  remote_tasks: RemoteTaskRow;
}
