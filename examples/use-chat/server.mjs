// The backend holds the API key. It serves the page, and gives each user a token.
import { randomUUID } from 'node:crypto';
import { readFile } from 'node:fs/promises';
import { createServer } from 'node:http';

const url = process.env.PERDURE_URL ?? 'http://127.0.0.1:7860';
const key = process.env.PERDURE_API_KEY ?? (await readFile('.perdure/api-key', 'utf8')).trim();

/** This stands in for your own sign-in: each browser is a new customer. */
function customerOf(request, response) {
  const customer = /\bcustomer=([\w-]{36})/.exec(request.headers.cookie ?? '')?.[1] ?? randomUUID();
  response.setHeader('set-cookie', `customer=${customer}; HttpOnly; SameSite=Strict; Path=/`);
  return customer;
}

async function createToken(customer) {
  const reply = await fetch(`${url}/v1/tokens`, {
    method: 'POST',
    headers: { authorization: `Bearer ${key}`, 'content-type': 'application/json' },
    body: JSON.stringify({
      agent: 'support',
      subject: customer,
      context: { customer },
      approve: ['refund'],
      show_tools: true,
    }),
  });
  if (!reply.ok) throw new Error(await reply.text());
  return reply.json();
}

async function serve(request, response) {
  if (request.method === 'POST' && request.url === '/token') {
    const token = await createToken(customerOf(request, response));
    return response.setHeader('content-type', 'application/json').end(JSON.stringify({ ...token, url }));
  }
  const isScript = /^\/assets\/[\w-]+\.js$/.test(request.url);
  const content = await readFile(new URL(`dist${isScript ? request.url : '/index.html'}`, import.meta.url));
  return response.setHeader('content-type', isScript ? 'text/javascript' : 'text/html').end(content);
}

const server = createServer((request, response) => {
  serve(request, response).catch((error) => {
    console.error(error);
    response.writeHead(500).end();
  });
});
server.listen(Number(process.env.PORT ?? 3000), '127.0.0.1', () => {
  console.log(`Open http://localhost:${server.address().port}`);
});
