const CURES: [cause: RegExp, cure: string][] = [
  [
    /is not supported \(expected|behind TLS/,
    "Set sandbox.docker_host to the socket of an engine on this machine: it mounts the service's own folders.",
  ],
  [
    /no container engine answers.*(EACCES|EPERM)/,
    'Let the service\'s user open the engine\'s socket (with Docker, add it to the group "docker"), or run a rootless engine as that user.',
  ],
  [
    /no container engine answers|as a container engine does/,
    'Start Docker or Podman (podman machine start, or systemctl --user start podman.socket), or set sandbox.docker_host to its socket.',
  ],
  [/not Linux ones/, 'Switch Docker Desktop to Linux containers.'],
  [
    /could not be pulled/,
    'Check sandbox.image. If its registry needs a login, pull it yourself first: the service sends no credentials.',
  ],
  [
    /Python was not found|executable file not found|exec: /,
    'Set sandbox.image to an image with Python 3.8 or later, or sandbox.python to an interpreter or virtualenv in it.',
  ],
  [/ENOENT/, 'Check that the host folder of every mount exists.'],
  [
    /mounts denied|not shared|source path does not exist|statfs|supervisor\.py.*No such file/i,
    'The engine must see the data folder and every mount at the paths that the service does. In Docker Desktop, add them under Settings, Resources, File sharing.',
  ],
  [
    /supervisor\.py.*Permission denied/,
    "A rootless engine must run as the service's user. Under SELinux, label the data folder for containers: chcon -R -t container_file_t FOLDER.",
  ],
];

export function cure(cause: string): string {
  return CURES.find(([pattern]) => pattern.test(cause))?.[1] ?? 'See docs/sandbox.md.';
}
