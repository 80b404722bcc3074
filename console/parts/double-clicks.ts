/**
 * The first click of a double click may put another button under the pointer: the confirmation of a dialog that it
 * opened, or Resume in place of Pause. Nobody aimed at that, so it does not get the second click.
 */
export function guardDoubleClicks(): void {
  let aimedAt: { button: Element | null; label?: string | null } | undefined;
  const guard = (event: MouseEvent) => {
    const button = event.target instanceof Element ? event.target.closest('button') : null;
    const label = button?.textContent;
    if (event.detail < 2 || !aimedAt) aimedAt = { button, label };
    else if (button && (button !== aimedAt.button || label !== aimedAt.label)) {
      event.preventDefault();
      event.stopPropagation();
    }
  };
  addEventListener('click', guard, true);
  // Two taps with typing between them are no double tap, however the browser counts them.
  addEventListener('input', () => (aimedAt = undefined), true);
}
