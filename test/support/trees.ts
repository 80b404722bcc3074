import type { ModelRequest, Reply } from './outside.js';
import type { Service } from './service.js';

export const json = (value: unknown): Reply => ({ text: JSON.stringify(value) });
export const systemOf = ({ body }: ModelRequest): string =>
  body.messages.find(({ role }: any) => role === 'system')?.content ?? '';
export const toolsOf = ({ body }: ModelRequest): string[] =>
  body.tools?.map((tool: any) => tool.function.name) ?? [];

export async function childrenOf(service: Service, run: { id: string }): Promise<any[]> {
  return (await service.get(`/v1/runs?parent_run_id=${run.id}&limit=1000`)).data.reverse();
}

export async function descendantsOf(service: Service, run: { id: string }): Promise<any[]> {
  const found = [];
  for (const child of await childrenOf(service, run))
    found.push(child, ...(await descendantsOf(service, child)));
  return found;
}

export async function approveNext(
  service: Service,
  run: { id: string },
  body: object = { decision: 'approve' },
): Promise<any> {
  const [approval] = await service.pending(run);
  const { status, text } = await service.decide(approval, body);
  if (status >= 300) throw new Error(text);
  return approval;
}

export const fileOf = async (service: Service, run: { id: string }, path: string) => {
  const { status, text } = await service.request('GET', `/v1/runs/${run.id}/files/${path}`);
  return status === 200 ? text : undefined;
};
