// The page of an approval link. The service words it all (see ../view.ts), and it is only ever shown as text.

const main = document.querySelector('main');
const token = location.hash.slice(1);

// Another link that is opened in this tab changes only the part after `#`.
addEventListener('hashchange', () => location.reload());

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

function button(label, className, onclick) {
  return element('button', { type: 'button', className, onclick }, label);
}

function show(headline, ...content) {
  const heading = element('h1', { tabIndex: -1 }, headline);
  main.replaceChildren(heading, ...content.filter(Boolean));
  heading.focus();
}

/** Rejects with an error that has the problem's `code`, or none if the service gave no answer of its own. */
async function ask(route, fields) {
  const request = {
    method: 'POST',
    headers: { 'content-type': 'application/json' },
    body: JSON.stringify({ token, ...fields }),
  };
  const response = await fetch(`v1/approval-links/${route}`, request).catch(() => undefined);
  const body = await response?.json().catch(() => undefined);
  if (response?.ok && body) return body;
  const message = body?.detail ?? 'The service did not answer. Check your connection, and try again.';
  throw Object.assign(new Error(message), { code: body?.code });
}

/** With `isLate`, this person's own decision has just been refused because the approval had ended. */
async function load(isLate = false) {
  try {
    const { outcome, request } = await ask('open');
    if (request && !isLate) showRequest(request);
    else if (isLate) showOutcome('This had already ended', outcome ?? 'Its run no longer needs a decision.');
    else showOutcome('This approval has ended', outcome);
  } catch (error) {
    const isFinal = error.code === 'not_found' || error.code === 'forbidden';
    show(
      isFinal ? 'This link cannot be used' : 'The approval could not be loaded',
      element('p', {}, error.message),
      !isFinal && button('Try again', '', () => load(isLate)),
    );
  }
}

function showOutcome(headline, outcome) {
  show(headline, element('p', { className: 'outcome' }, outcome));
}

function showRequest(request) {
  const { headline, agent, approver, expires_at, parts, is_whole, choices, console_path } = request;
  const expiry =
    expires_at && new Date(expires_at).toLocaleString('en', { dateStyle: 'medium', timeStyle: 'short' });
  show(
    headline,
    element(
      'p',
      { className: 'muted' },
      `Asked by ${agent}. You decide as ${approver}.`,
      expiry && ` It expires on ${expiry}.`,
    ),
    ...parts.map(partOf),
    !is_whole &&
      element(
        'p',
        { className: 'notice' },
        'This is too long to be shown here in full. Decide it in the console.',
      ),
    choices.length > 0 && formOf(request),
    element('p', {}, element('a', { href: console_path }, 'Open it in the console')),
  );
}

function partOf({ label, text, is_code, fields }) {
  const heading = element('h2', {}, label);
  if (!fields) return element('section', {}, heading, element(is_code ? 'pre' : 'p', {}, text));
  const rows = fields.map(({ name, value }) =>
    element(
      'div',
      {},
      element('dt', {}, name),
      element('dd', {}, value || element('span', { className: 'muted' }, '(empty)')),
    ),
  );
  const list = rows.length > 0 ? element('dl', {}, ...rows) : element('p', { className: 'muted' }, 'None.');
  return element('section', {}, heading, list);
}

function formOf({ kind, choices }) {
  const field = element('textarea', { id: 'text', rows: 2, maxLength: 10_000 });
  const label = element(
    'label',
    { htmlFor: 'text' },
    kind === 'question' ? 'Your answer' : 'Reason (optional)',
  );
  const confirmation = element('div', { className: 'confirmation', tabIndex: -1, hidden: true });
  const problem = element('p', { className: 'problem', role: 'alert' });
  const buttons = choices.map((choice) =>
    button(choice.label, choice.tone ?? '', () => (choice.confirm ? confirm(choice) : send(choice))),
  );
  const row = element('div', { className: 'row' }, ...buttons);
  const form = element('fieldset', { ariaLabel: 'Your decision' }, label, field, row, confirmation, problem);

  function confirm(choice) {
    const back = () => {
      confirmation.hidden = true;
      buttons[choices.indexOf(choice)].focus();
    };
    const yes = button(`Confirm: ${choice.label.toLowerCase()}`, 'primary', () => send(choice));
    confirmation.replaceChildren(
      element('p', {}, choice.confirm),
      element('div', { className: 'row' }, yes, button('Back', '', back)),
    );
    confirmation.hidden = false;
    confirmation.focus({ preventScroll: true });
    confirmation.scrollIntoView({ block: 'nearest' });
    // Another button may now be under the finger, and a double tap must not press it.
    const held = [...buttons, yes];
    for (const each of held) each.disabled = true;
    setTimeout(() => held.forEach((each) => (each.disabled = false)), 600);
  }

  async function send({ decision }) {
    form.disabled = true;
    problem.textContent = '';
    try {
      const { outcome } = await ask('decide', { decision, text: field.value });
      showOutcome('Your decision is recorded', outcome);
    } catch (error) {
      if (error.code === 'approval_closed') return load(true);
      problem.textContent = error.message;
      form.disabled = false;
      problem.scrollIntoView({ block: 'nearest' });
    }
  }
  return form;
}

await load();
