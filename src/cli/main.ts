#!/usr/bin/env node
import { CommanderError } from 'commander';
import { readEnv } from '../app/env.js';
import { messageOf } from '../domain/text.js';
import { EXIT } from './options.js';
import { program } from './program.js';
import { note } from './terminal/output.js';

// The AWS SDK would print a notice about its own later versions among our JSON lines.
process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED ??= 'true';
// A reader such as `head` may leave early.
process.stdout.on('error', () => undefined);
try {
  // Users' code and the SDKs read their settings from process.env.
  Object.assign(process.env, readEnv());
  await program.parseAsync();
} catch (error) {
  if (!(error instanceof CommanderError)) note(`perdure: ${messageOf(error)}`);
  // Other commands use 1 for a failed run or check, so their own errors exit with 2.
  const code = ['serve', 'backup', 'restore'].includes(program.args[0] ?? '') ? EXIT.failed : EXIT.error;
  process.exitCode = error instanceof CommanderError && error.exitCode === 0 ? EXIT.ok : code;
}
// A user's middleware or strategy may have left a timer or a socket behind.
process.stdout.write('', () => process.stderr.write('', () => process.exit()));
