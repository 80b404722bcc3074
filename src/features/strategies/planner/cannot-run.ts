const EXIT_CODE = /^\[Exit code (-?\d+)\]$/gm;
/** The shell's codes for a program that cannot be executed, and for one that it cannot find. */
const NOT_STARTED = [126, 127];

/**
 * What programs say when the command itself is wrong. Each is tied to the start of a line and to the program's own
 * words, since a test that fails may print "not found" or "SyntaxError" about the work.
 */
const COMPLAINTS = [
  // These can come from within a pipe or a `$(…)`, whose exit code is another command's.
  /^bash: (eval: )?line \d+: (.*: command not found|(\[|test): (missing `\]'|too many arguments))$/m,
  /^bash: (eval|command substitution): line \d+: (syntax error|unexpected EOF)/m,
  /^[\w./-]+: (unrecognized|invalid|illegal|unknown|bad) option\b/m,
  /^(ba|da)?sh: (0: (cannot|Can't) open |-c: line \d+: syntax error)/m,
  /^\S*python[\d.]*: (can't open file|No module named) /m,
  /^ {2}File "<(string|stdin)>", line \d+\n(.*\n){1,2}(Syntax|Indentation)Error: /m,
  /^(ERROR: file or directory not found: |\S+: error: unrecognized arguments: )/m,
  /^\[eval\]:\d+\n(.*\n){2,5}SyntaxError: /m,
  // Node gives an empty stack only if the script that it was told to run is missing.
  /^ {2}code: 'MODULE_NOT_FOUND',\n {2}requireStack: \[\]/m,
  /^Could not find '.*'$/m,
  /^npm (error|ERR!) (Missing script: |enoent Could not read package\.json)/m,
  /^make: \*\*\* (No rule to make target [`'][^']*'|No targets specified and no makefile found)\. {2}Stop\.$/m,
  /^jq: \d+ compile errors?$/m,
];

/** Whether the error of a `shell` call shows that the command never came to test anything. */
export function couldNotRun(error: string): boolean {
  const code = [...error.matchAll(EXIT_CODE)].at(-1)?.[1];
  // With no exit code, the sandbox did not start it.
  if (code === undefined || NOT_STARTED.includes(Number(code))) return true;
  return COMPLAINTS.some((complaint) => complaint.test(error));
}
