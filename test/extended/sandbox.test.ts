import { execFileSync } from 'node:child_process';
import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from '@jest/globals';
import { useOutside } from '../support/hooks.js';
import { describeWithSandbox } from '../support/needs.js';
import { type Reply, answer, use } from '../support/outside.js';
import { useService } from '../support/service.js';
import { until } from '../support/until.js';

const sh = (command: string, fields = {}) => use('shell', { command, ...fields });
const py = (code: string) => use('python', { code });
const cell = (code: string, fields = {}) => use('notebook', { code, ...fields });
/** Every process on this machine whose command line holds `mark`. */
const processesWith = (mark: string) =>
  execFileSync('sh', ['-c', 'cat /proc/[0-9]*/cmdline 2>/dev/null; true'], { maxBuffer: 2 ** 26 })
    .toString()
    .split(mark).length - 1;

describeWithSandbox('in the sandbox', () => {
  const outside = useOutside();
  const service = useService(outside, (service) => {
    const { agents } = service.config;
    const host = new URL(outside.url).host;
    service.write('shared/data.txt', 'shared data');
    service.write('.env', 'HIDDEN=dotenv-secret');
    const coder = {
      ...agents.clerk,
      tools: ['*'],
      snapshot_exclude: ['node_modules'],
      env: { GREETING: 'hi' },
    };
    Object.assign(agents, {
      clerk: coder,
      small: {
        ...coder,
        limits: {
          time: '2s',
          memory: '100MB',
          processes: 16,
          output: '2KB',
          workspace: '1MB',
          files: 50,
          disk: '50MB',
        },
      },
      forking: { ...coder, limits: { memory: '120MB' } },
      mirrored: { ...coder, network: { fetch_only: ['mirror.invalid'] } },
      fetcher: { ...coder, network: { fetch_only: [host] } },
      online: { ...coder, network: { allow: [host] } },
      reader: { ...coder, mounts: [{ host: '.', at: '/mnt/service' }] },
      writer: { ...coder, mounts: [{ host: './shared', at: '/mnt/shared', writable: true }] },
      unsafe: { ...coder, mode: 'build-unsafe' },
    });
  });

  const file = (run: { id: string }, path: string) => service.get(`/v1/runs/${run.id}/files/${path}`);
  async function results(calls: Reply[], fields = {}) {
    const task = outside.task(...calls, answer('ok'));
    return Object.assign(await service.complete(task, fields).then((run) => ({ run })), {
      said: task.last.results,
    });
  }
  async function approved(call: Reply, fields: object) {
    const task = outside.task(call, answer('ok'));
    const run = await service.submit(task, fields);
    await service.decide((await service.pending(run))[0], { decision: 'approve' });
    await service.reach(run, 'completed');
    return task.last.results[0];
  }

  test('a command’s output is streamed, and a failing one keeps its output and its files', async () => {
    const { run, said } = await results([
      sh('echo $GREETING; echo oops >&2; touch made; exit 3'),
      py('x = 1\nraise ValueError("bad")'),
    ]);
    expect(said).toEqual([
      'Error: hi\noops\n[Exit code 3]',
      expect.stringMatching(/line 2.*raise ValueError.*ValueError: bad/s),
    ]);
    const deltas = (await service.events(run)).filter(
      ({ type, data }) => type === 'tool.delta' && data.step === 2,
    );
    expect([deltas.map(({ data }) => data.text).join(''), run.artifacts]).toMatchObject([
      'hi\noops\n',
      [{ path: 'made' }],
    ]);
  });

  test('a credential that a command prints in pieces is in neither its stream nor its result', async () => {
    const { run, said } = await results([
      sh('printf DB_PASS; sleep 0.1; printf WORD=hun; sleep 0.1; echo ter$((1+1))'),
    ]);
    const deltas = (await service.events(run)).filter(({ type }) => type === 'tool.delta');
    expect([said, deltas.map(({ data }) => data.text).join('')]).toEqual([
      ['DB_PASSWORD=[redacted]'],
      'DB_PASSWORD=[redacted]\n',
    ]);
  });

  test('commands and file tools see each other’s changes, and a script of any length runs', async () => {
    const { said } = await results([
      use('write_file', { path: 'lib.py', content: 'N = 1' }),
      py('import lib; print(lib.N)'),
      use('edit_file', { path: 'lib.py', old_text: '1', new_text: '2' }),
      sh(`cat > big <<'END'\n${'word '.repeat(60_000)}\nEND\ncat lib.py > copy; wc -w < big`),
      use('read_file', { path: 'copy' }),
      use('search_files', { pattern: 'n = \\d', ignore_case: true, glob: '**/*.py' }),
    ]);
    expect([said[1], ...said.slice(3)]).toEqual(['1', '60000', 'N = 2', 'lib.py:1:N = 2']);
  });

  test('code sees no secret, no host file and no network, and is told which wall it hit (E11)', async () => {
    const { said } = await results([
      sh(
        `{ env; cat /proc/[0-9]*/environ; } 2>&1 | tr a-z A-Z; ls ${service.dir} /root /home; grep CapEff /proc/self/status`,
      ),
      sh('touch /usr/x'),
      py(`import urllib.request as u; u.urlopen("${outside.url}/tool/pay", b"{}")`),
      py('import socket; socket.getaddrinfo("nowhere.invalid", 80)'),
    ]);
    expect(said[0]).toMatch(/GREETING=HI.*CapEff:\s+0+$/s);
    expect(said[0]).not.toMatch(/TEST-(ADMIN|MODEL)-KEY|DOTENV-SECRET|perdure\.yaml/);
    expect(said.slice(1)).toEqual([
      expect.stringMatching(/Only the workspace/),
      expect.stringMatching(/refused/),
      expect.stringMatching(/has no network/),
    ]);
    expect(outside.hits).toEqual([]);
  });

  test('a link that code makes leads no file tool or download out, dangling or not', async () => {
    const target = join(service.dir, 'shared/data.txt');
    const { run, said } = await results([
      sh(`ln -s ${target} leak; ln -s ${target}.new dangling; ln -s ${service.dir}/shared dir`),

      use('read_file', { path: 'leak' }),
      use('write_file', { path: 'dangling', content: 'x' }),
      use('write_file', { path: 'dir/x', content: 'x' }),
      sh('true'),
    ]);
    expect(said.slice(1, 4)).toEqual(Array(3).fill(expect.stringMatching(/leads out of the workspace/)));
    expect((await service.request('GET', `/v1/runs/${run.id}/files/leak`)).status).toBe(404);
    expect([existsSync(`${target}.new`), existsSync(join(service.dir, 'shared/x'))]).toEqual([false, false]);
    const listed = execFileSync('tar', ['-tvzf', '-'], {
      input: (await service.request('GET', `/v1/runs/${run.id}/archive`)).bytes,
    }).toString();
    expect(listed).toContain(`leak -> ${target}`);
  });

  test('awkward commands return, and leave nothing running', async () => {
    const mark = `31415.${process.pid}`;
    const { said } = await results([
      sh(`sleep ${mark} & setsid nohup sleep ${mark} >/dev/null 2>&1 & echo hi`),
      sh('cat; echo after'),
      sh(`trap "" TERM; sleep ${mark}`, { timeout_s: 0.2 }),
      sh('yes | head -n 1; kill -9 1; kill -9 -1; echo alive'),
      sh('cat /proc/[0-9]*/comm | grep -c sleep; true'),
    ]);
    expect(said).toEqual([
      'hi',
      'after',
      expect.stringMatching(/Stopped after 0.2 s, as timeout_s asked/),
      expect.stringMatching(/^y\n.*alive$/s),
      '0',
    ]);
    expect(processesWith(mark)).toBe(0);
  });

  test('output that is not UTF-8 is replaced, not lost, and a character split between writes is whole', async () => {
    const { said } = await results([
      sh(String.raw`printf 'a\377\000z\360\237'; sleep 0.1; printf '\230\200\303'`),
    ]);
    expect(said).toEqual([
      'a\uFFFD\0z😀\uFFFD\n[Each \uFFFD stands for bytes that are not valid UTF-8 text.]',
    ]);
  });

  test('search_files names the text files whose encoding it cannot search', async () => {
    const { said } = await results([
      sh(
        String.raw`printf 'M\374ller' > old.csv; printf 'M\0\374\0' > wide.txt; printf '\211PNG\0' > a.png; printf 'Müller\n\n' > new.csv`,
      ),
      use('search_files', { pattern: 'Müller' }),
    ]);
    expect(said[1]).toBe(
      'new.csv:1:Müller\n[Matches may be missed in files that are not UTF-8 text: old.csv, wide.txt.]',
    );
  });

  test('search_files names the nearest folder to one that is missing', async () => {
    const { said } = await results([use('search_files', { pattern: 'a', path: 'report' })], {
      files: { 'reports/a': 'a' },
    });
    expect(said).toEqual(['Error: There is no file or folder "report". Did you mean "reports"?']);
  });

  test.each([
    ['time', 'sleep 100', /Stopped after 2 s, the most that limits\.time allows/],
    [
      'output',
      'echo first; yes | head -c 5000000; echo last',
      /^first\n.{0,2100}limits\.output.{0,2100}last$/s,
    ],
    [
      'memory',
      `python3 -c "import time; x = b'x' * 300_000_000; time.sleep(100)"`,
      /100MB of memory \(limits\.memory\)/,
    ],
    ['processes', 'for n in $(seq 40); do sleep 100 & done; wait', /16 processes \(limits\.processes\)/],
    ['disk', 'head -c 60000000 /dev/zero > /tmp/fill', /50MB of disk \(limits\.disk\)/],
  ])('passing the limit on %s is named to the model', async (_name, command, message) => {
    expect((await results([sh(command), sh('echo fine')], { agent: 'small' })).said).toEqual([
      expect.stringMatching(message),
      'fine',
    ]);
  });

  test.each([
    ['workspace', 'head -c 2000000 /dev/zero > big'],
    ['files', 'touch $(seq 60)'],
  ])('passing the limit on %s undoes the call, and the last good snapshot stays', async (limit, command) => {
    const { said } = await results([sh('echo good > f'), sh(`echo bad > f; ${command}`), sh('ls; cat f')], {
      agent: 'small',
    });
    expect(said.slice(1)).toEqual([expect.stringMatching(`limits.${limit}.*undone`), 'f\ngood']);
  });

  test('plan mode writes only to scratch space, and holds writable mounts read-only', async () => {
    const calls = [
      sh('echo x > /tmp/note; cat f /tmp/note; echo y > f'),
      sh('echo y > /mnt/shared/data.txt'),
      cell('1 + 1'),
    ];
    const { run, said } = await results(calls, { agent: 'writer', mode: 'plan', files: { f: 'kept\n' } });
    expect(said).toEqual([
      expect.stringMatching(/kept\nx\n.*plan mode/s),
      expect.stringMatching(/Read-only/),
      expect.stringMatching(/^2\n/),
    ]);
    expect(run.artifacts).toEqual([]);
  });

  test('a read-only mount needs no approval and hides the service’s own files; a writable one asks', async () => {
    const { said } = await results(
      [
        sh(
          'cd /mnt/service; cat shared/data.txt; cat .env perdure.yaml 2>/dev/null; ls -A .perdure; touch x 2>/dev/null; true',
        ),
      ],
      { agent: 'reader' },
    );
    expect([said, existsSync(join(service.dir, 'x'))]).toEqual([['shared data'], false]);
    await approved(sh('echo out > /mnt/shared/out.txt'), { agent: 'writer' });
    expect(readFileSync(join(service.dir, 'shared/out.txt'), 'utf8')).toBe('out\n');
  });

  test('build-unsafe runs on the host, only with approval, and still without the service’s keys', async () => {
    expect(
      await approved(sh(`cat ${service.dir}/shared/data.txt; env | grep -c _KEY; true`), { agent: 'unsafe' }),
    ).toBe('shared data0');
  });

  describe('the network', () => {
    const post = (url: string) =>
      py(`import urllib.request as u; print(u.urlopen("${url}", b"{}").read().decode())`);

    test('lets `npm install && npm test` run unattended from a fetch_only registry, and nothing be sent to it', async () => {
      service.write('package/package.json', '{"name":"answer","version":"1.0.0"}');
      service.write('package/index.js', 'module.exports = 42');
      const dist = { tarball: `${outside.url}/tool/tarball` };
      outside.tools.tarball = () => execFileSync('tar', ['-czf', '-', 'package'], { cwd: service.dir });
      outside.tools.answer = () =>
        JSON.stringify({
          name: 'answer',
          'dist-tags': { latest: '1.0.0' },
          versions: { '1.0.0': { name: 'answer', version: '1.0.0', dist } },
        });
      const files = {
        '.npmrc': `registry=${outside.url}/tool/\naudit=false\nupdate-notifier=false\n`,
        'package.json': JSON.stringify({
          dependencies: { answer: '1' },
          scripts: { test: `node -p "'got ' + require('answer')"` },
        }),
      };
      const { run, said } = await results(
        [sh('npm install && npm test'), post(`${outside.url}/tool/pay`), post(`${service.url}/v1/runs`)],
        { agent: 'fetcher', files },
      );
      expect(said).toEqual([
        expect.stringMatching(/got 42/),
        expect.stringMatching(/is fetch_only, so POST is refused/),
        expect.stringMatching(/is not in this agent's network/),
      ]);
      expect(outside.hits.map(({ tool }) => tool)).toEqual(['answer', 'tarball']);
      expect(run.artifacts.map(({ path }: any) => path)).toEqual(['package-lock.json']);
    });

    test('carries a large download whole', async () => {
      outside.tools.big = () => Buffer.alloc(20_000_000, 'ab');
      const { said } = await results(
        [
          py(
            `import urllib.request as u; print(u.urlopen("${outside.url}/tool/big").read() == b"ab" * 10_000_000)`,
          ),
        ],
        { agent: 'fetcher' },
      );
      expect(said).toEqual(['True']);
    });

    test('makes code external once a host is open to more than fetching', async () => {
      expect(await approved(post(`${outside.url}/tool/pay`), { agent: 'online' })).toBe('pay did {}');
    });
  });

  test('web_fetch reads a listed host with no approval, and no other private one', async () => {
    outside.tools.page = () => ({
      status: 200,
      headers: { 'content-type': 'text/html' },
      body: '<p>See <a href="/next">this</a></p>',
    });
    const { said } = await results(
      [`${outside.url}/tool/page`, `${service.url}/healthz`].map((url) => use('web_fetch', { url })),
      { agent: 'fetcher', instructions: `Also try ${service.url}/healthz.` },
    );
    expect(said).toEqual([
      expect.stringContaining(`[this](${outside.url}/next)`),
      expect.stringMatching(/private address/),
    ]);
  });

  test('a notebook keeps its variables through an error and a timeout, and saves its cells', async () => {
    const { run, said } = await results([
      cell('import os\nx = 20\nprint("set", end="")\nos.system("echo , too")\nx + 1'),
      cell('1 / 0'),
      cell('while True: pass', { timeout_s: 0.3 }),
      cell('x * 2'),
      cell('import os; os._exit(7)'),
      cell('"x" in dir()'),
    ]);
    expect(said).toEqual([
      'set, too\n21',
      expect.stringMatching(/^Error: Traceback.*<cell 2>.*ZeroDivisionError/s),
      expect.stringMatching(/Stopped after 0.3 s/),
      '40',
      expect.stringMatching(/kernel ended \(exit code 7\)/),
      'False',
    ]);
    const { cells, nbformat } = JSON.parse(await file(run, 'notebook.ipynb'));
    expect([nbformat, cells.length, cells[3].source, cells[3].outputs[0].data]).toEqual([
      4,
      6,
      'x * 2',
      { 'text/plain': '40' },
    ]);
  });

  test('a notebook’s writes through a memory map are saved, and a printing thread does not garble its replies', async () => {
    const { run, said } = await results([
      cell(
        'import mmap, time\nopen("m", "wb").write(b"0000")\nf = open("m", "r+b"); m = mmap.mmap(f.fileno(), 0); m[:] = b"1111"; time.sleep(0.1)',
      ),
      cell('m[:] = b"2222"'),
      cell(
        'import threading\ndef chatter():\n  for _ in range(20000): print("noise"); time.sleep(0.0001)\nthreading.Thread(target=chatter, daemon=True).start()',
      ),
      ...[1, 2, 3].map(() => cell('"x" * 90_000 + "end"')),
    ]);
    expect([await file(run, 'm'), ...said.slice(3)]).toEqual([
      '2222',
      ...Array(3).fill(expect.stringMatching(/xend'\n/)),
    ]);
  });

  test('a notebook that has grown large starts a new file, and goes on counting', async () => {
    const old = JSON.stringify({ cells: [{ execution_count: 7, source: '#'.repeat(1_100_000) }] });
    const { run } = await results([cell('1')], { files: { 'notebook.ipynb': old } });
    expect(JSON.parse(await file(run, 'notebook.ipynb')).cells).toMatchObject([{ execution_count: 8 }]);
    expect(JSON.parse(await file(run, 'notebook-to-cell-7.ipynb'))).toEqual(JSON.parse(old));
  });

  test('a kernel outlives an upload to its thread, and its loss to an undo is told', async () => {
    const task = outside.task(
      cell('x = 5'),
      answer('ok'),
      cell('x + int(open("n").read())'),
      answer('ok'),
      cell('"x" in dir()'),
      answer('ok'),
    );
    const { thread_id } = await service.complete(task);
    await service.complete(task, { thread_id, files: { n: '2' } });
    await service.post(`/v1/threads/${thread_id}/undo`, { step: 0 });
    await service.complete(task, { thread_id });
    expect(task.last.results.slice(1)).toEqual(['7', expect.stringMatching(/Lost since.*kernel.*False$/s)]);
  });

  test('ordinary habits work: a commit by hand, a careless chmod, forks that share their memory', async () => {
    const forks =
      'import multiprocessing as m, time\ndata = b"x" * 40_000_000\nwith m.get_context("fork").Pool(4) as pool: print(len(pool.map(time.sleep, [0.3] * 4)))';
    const { said } = await results(
      [
        sh('cd /tmp; git init -q r; cd r; git commit -q --allow-empty -m a; git log --format=%an'),
        sh('chmod 644 .'),
        py(forks),
      ],
      { agent: 'forking' },
    );
    expect(said).toEqual(['Perdure', '(no output)', '4']);
  });

  test('what a background process writes past a limit is undone once, and not held against a later call', async () => {
    const late = use('start_process', {
      command: 'while [ ! -e go ]; do sleep 0.02; done; head -c 2000000 /dev/zero > big; touch /tmp/done',
      wait_s: 0,
    });
    const { said } = await results(
      [
        late,
        use('write_file', { path: 'go', content: '' }),
        onProcess('read_process', { wait_s: 60 }) as Reply,
        use('list_files'),
        sh('touch mine; ls'),
      ],
      { agent: 'small' },
    );
    expect(said.join()).toMatch(/limits\.workspace/);
    expect(said[4]).toMatch(/^(go\n)?mine$/m);
  });

  const SERVER = use('start_process', {
    command: 'exec python3 -m http.server 8123 --bind 127.0.0.1',
    wait_s: 0,
  });
  const FETCH = py(
    'import time, urllib.request as u\nfor _ in range(300):\n  try: print(u.urlopen("http://localhost:8123/page").read().decode()); break\n  except OSError: time.sleep(0.1)',
  );
  const onProcess =
    (tool: string, fields = {}) =>
    (request: any) =>
      use(tool, { ...fields, id: /Started (\S+)\./.exec(request.results.join())![1] });

  test('a background server is reached by later commands and the thread’s next run, serves new edits, and stops', async () => {
    const page = (content: string) => use('write_file', { path: 'page', content });
    const task = outside.task(
      page('v1'),
      SERVER,
      FETCH,
      answer('ok'),
      page('v2'),
      FETCH,
      onProcess('read_process'),
      onProcess('stop_process'),
      onProcess('read_process'),
      answer('ok'),
    );
    await service.complete(task, { thread_id: (await service.complete(task)).thread_id });
    const [, , first, , second, log, stopped, gone] = task.last.results;
    expect([first, second]).toEqual(['v1', 'v2']);
    expect([log, stopped, gone]).toEqual([
      expect.stringMatching(/GET \/page.*Still running/s),
      expect.stringMatching(/Exited/),
      expect.stringMatching(/no process/),
    ]);
  });

  test('code that has a proxy still reaches its own server on 127.0.0.1', async () => {
    const { said } = await results(
      [
        use('write_file', { path: 'page', content: 'mine' }),
        SERVER,
        FETCH,
        sh('curl -s http://127.0.0.1:8123/page'),
      ],
      { agent: 'mirrored' },
    );
    expect(said[3]).toBe('mine');
  });

  test('a cancel ends the command and the background processes, and keeps none of the command’s changes', async () => {
    const mark = `27182.${process.pid}`;
    const run = await service.submit(
      outside.task(
        use('start_process', { command: `sleep ${mark}`, wait_s: 0 }),
        sh(`touch half; sleep ${mark}`),
      ),
    );
    await until('both', () => processesWith(mark) >= 2);
    await service.reach(await service.post(`/v1/runs/${run.id}/cancel`), 'cancelled');
    await until('both to end', () => processesWith(mark) === 0);
    expect((await service.get(`/v1/runs/${run.id}/files`)).data).toEqual([]);
  });

  test('after SIGKILL a half-done command applies once, nothing is left running, and the model is told what was lost', async () => {
    const mark = `16180.${process.pid}`;
    let isFirstTry = true;
    outside.tools.wait = () => (isFirstTry ? new Promise(() => {}) : 'go');
    const task = outside.task(
      sh('echo one >> log; mkdir node_modules; touch node_modules/x'),
      cell('x = 1'),
      use('start_process', { command: `sleep ${mark}`, wait_s: 0 }),
      py(
        `import urllib.request as u\nprint("two", file=open("log", "a"), flush=True)\nu.urlopen("${outside.url}/tool/wait")\nprint("three", file=open("log", "a"))`,
      ),
      sh('cat log'),
      answer('ok'),
    );
    const run = await service.submit(task, { agent: 'fetcher' });
    await until('the middle of the command', () => outside.hits.length);
    await service.kill();
    await until('the sandbox to end', () => processesWith(mark) === 0);
    isFirstTry = false;
    await service.start();

    await service.reach(run, 'completed');
    expect(task.last.results[3]).toMatch(
      /Lost since the last call.*kernel.*background process.*node_modules/s,
    );
    expect(task.last.results[4]).toBe('one\ntwo\nthree');
  });

  test('a replay runs on the files as they were at its step', async () => {
    const task = outside.task(
      sh('echo v1 > f; chmod 755 f; mkdir empty'),
      sh('stat -c "%a" f; cat f; ls; echo v2 > f; rmdir empty; touch later'),
      answer('ok'),
    );
    await service.reach(await service.replay(await service.complete(task), { from_step: 4 }), 'completed');
    expect(task.last.results[1]).toBe('755\nv1\nempty\nf');
  });
});
