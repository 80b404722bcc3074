import { knownNames } from '../../domain/text.js';
import type { Config } from '../../kernel/index.js';

/** A misspelt tool would be counted by no allowance, and a misspelt argument would have every call asked about. */
export function checkAllowances(
  { allowances, tools }: Pick<Config, 'allowances' | 'tools'>,
  fault: (field: string, message: string) => void,
): void {
  for (const [name, settings] of allowances) {
    for (const [tool, amount] of Object.entries(settings.tools)) {
      const field = `allowances.${name}.tools.${tool}`;
      if (!tools.mayHave(tool)) fault(field, `no tool named "${tool}" ${knownNames(tools.specs.keys())}`);
      const argument = /^\$\{arguments\.([^.}]+)/.exec(String(amount))?.[1];
      const spec = tools.specs.get(tool);
      const known = Object.keys(spec?.parameters.properties ?? {});
      if (argument && known.length > 0 && !known.includes(argument))
        fault(field, `the tool has no argument "${argument}" ${knownNames(known)}`);
    }
  }
}
