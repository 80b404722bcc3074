import { Link, Route, Switch, useRoute } from 'wouter';
import { SessionProvider, useToken } from './data/session.js';
import { Agents } from './pages/agents.js';
import { Inbox, OneApproval } from './pages/approvals/inbox.js';
import { Comparison } from './pages/backtests/comparison.js';
import { Backtests } from './pages/backtests/list.js';
import { BacktestPage } from './pages/backtests/report.js';
import { Chats } from './pages/chat/chats.js';
import { Thread } from './pages/chat/thread.js';
import { Home } from './pages/home/home.js';
import { Keys } from './pages/keys.js';
import { NewTask } from './pages/new-task.js';
import { RunPage } from './pages/run/run.js';
import { Runs } from './pages/runs/runs.js';
import { Schedules } from './pages/schedules/schedules.js';
import { SignIn } from './pages/sign-in.js';
import { Skill, Skills } from './pages/skills.js';
import { UsagePage } from './pages/usage.js';
import { Page } from './parts/page.js';
import { MoreSections, Shell } from './parts/shell.js';
import { Empty } from './parts/states.js';

export function App() {
  const token = useToken();
  const [, link] = useRoute('/sign-in/:token');
  if (link || !token) return <SignIn key={link?.token} link={link?.token} />;
  return (
    <SessionProvider key={token} token={token}>
      <Shell>
        <Switch>
          <Route path="/">
            <Home />
          </Route>
          <Route path="/new/:agent?">{({ agent }) => <NewTask agent={agent} />}</Route>
          <Route path={/^\/runs(\/where\/.*|\/)?$/s}>{() => <Runs />}</Route>
          <Route<{ id: string; tab?: string; step?: string }> path="/runs/:id/:tab?/:step?">
            {(at) => <RunPage key={at.id} {...at} />}
          </Route>
          <Route path="/approvals">
            <Inbox />
          </Route>
          <Route path="/approvals/of/:tool">{({ tool }) => <Inbox tool={tool} />}</Route>
          <Route path="/approvals/:id">{({ id }) => <OneApproval key={id} id={id} />}</Route>
          <Route path={/^\/chat(?<all>\/all)?\/?$/}>{({ all }) => <Chats isAll={all !== undefined} />}</Route>
          <Route path="/chat/:id">{({ id }) => <Thread key={id} id={id} />}</Route>
          <Route path="/backtests">
            <Backtests />
          </Route>
          <Route path="/backtests/:id/runs/:runId">{(at) => <Comparison key={at.runId} {...at} />}</Route>
          <Route<{ id: string; verdict?: string }> path="/backtests/:id/:verdict?">
            {(at) => <BacktestPage key={at.id} {...at} />}
          </Route>
          <Route path="/keys">
            <Keys />
          </Route>
          <Route path="/more">
            <MoreSections />
          </Route>
          <Route path="/usage">
            <UsagePage />
          </Route>
          <Route path="/agents">
            <Agents />
          </Route>
          <Route path="/skills">
            <Skills />
          </Route>
          <Route path="/skills/:name">{({ name }) => <Skill name={name} />}</Route>
          <Route path="/schedules">
            <Schedules />
          </Route>
          <Route>
            <Page title="Not found">
              <Empty>
                There is no such page. <Link to="/runs">See the runs</Link>.
              </Empty>
            </Page>
          </Route>
        </Switch>
      </Shell>
    </SessionProvider>
  );
}
