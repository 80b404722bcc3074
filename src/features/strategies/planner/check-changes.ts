/** The record of a changed check. */
export interface CheckChange {
  from: string;
  /** Null if the check could not run, and a judge decided in its place. */
  to: string | null;
  /** What had gone wrong when it was changed. */
  failure: string;
  could_not_run: boolean;
  /** The planner's own words. */
  reason: string | null;
  /** The new check passed work that the judge did not, so the earlier one was put back. */
  undone: boolean;
  /** All this as a sentence, for the warning, the console and the command line. */
  description: string;
}

export function describeCheckChange(
  taskId: string,
  { from, to, could_not_run, reason, undone }: Omit<CheckChange, 'description'>,
): string {
  const [before, after] = [`\`${from}\``, `\`${to}\``];
  if (undone)
    return `The check of ${taskId} is ${before} again, as the judge did not agree with its replacement, ${after}.`;
  if (to === null)
    return `The check of ${taskId}, ${before}, could not run, so a judge decided in its place.`;
  const why = could_not_run ? ', which could not run,' : '';
  return `The check of ${taskId} was changed from ${before}${why} to ${after}.${reason ? ` The planner’s reason: ${reason}` : ''}`;
}
