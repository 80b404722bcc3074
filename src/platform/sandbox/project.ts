// How code finds what a setup has installed in the workspace.
import { SETUP_FOLDER, SETUP_MARK } from '../../domain/setup.js';
import type { Enclosure } from './isolation.js';

const OWN = `$WORKSPACE_DIR/${SETUP_FOLDER}`;
const VENV = '$WORKSPACE_DIR/.venv';
const IS_SET_UP = `[ -e "$WORKSPACE_DIR/${SETUP_MARK}" ]`;

/** Shell code that puts the project's programs first on the PATH, and points package managers at the workspace. */
export const USE_PROJECT = [
  `export PATH="${VENV}/bin:$WORKSPACE_DIR/node_modules/.bin:${OWN}/bin:$PATH"`,
  `export GOMODCACHE="\${GOMODCACHE:-${OWN}/go}" CARGO_HOME="\${CARGO_HOME:-${OWN}/cargo}"`,
  `[ ! -d "${VENV}" ] || export VIRTUAL_ENV="${VENV}"`,
].join('; ');

/**
 * The same, if the workspace has been set up. It is only for the code that a model writes: a program that a
 * tool itself relies on, such as `grep`, must never come from the workspace.
 */
export const USE_PROJECT_IF_SET_UP = `if ${IS_SET_UP}; then ${USE_PROJECT}; fi`;

/** Runs one of our Python programs, in the project's virtual environment if a setup has made one. */
export function pythonCommand({ python, inside }: Enclosure, program: string): string[] {
  const inProject = `if ${IS_SET_UP} && [ -x "${VENV}/bin/python" ]; then exec "${VENV}/bin/python" "$1"; fi`;
  const script = `${USE_PROJECT_IF_SET_UP}; ${inProject}; exec "$0" "$1"`;
  return ['bash', '-c', script, python, `${inside.runtime}/${program}`];
}
