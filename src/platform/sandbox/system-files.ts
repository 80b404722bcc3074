import { existsSync, readdirSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { matchesPattern } from '../../domain/text.js';

/**
 * What installed programs need from outside /usr, by program. A name may end in `*`.
 *
 * The rest of /etc says too much about the host. In particular, no file is listed in which people keep
 * passwords or tokens, such as pip.conf, npmrc, gitconfig, Maven's settings.xml or R's Renviron.site.
 */
const SETTINGS = {
  system: '/etc/alternatives /etc/ld.so.* /etc/os-release /etc/debian_version /etc/lsb-release /etc/terminfo',
  locale: '/etc/localtime /etc/timezone /etc/locale.alias /etc/papersize /etc/paperspecs',
  formats: '/etc/mime.types /etc/magic /etc/magic.mime /etc/protocols /etc/services /etc/xml /etc/sgml',
  tls: '/etc/ssl/certs /etc/ssl/cert.pem /etc/ssl/openssl.cnf /etc/ca-certificates /etc/crypto-policies',
  tlsOnFedora:
    '/etc/pki/ca-trust /etc/pki/tls/certs /etc/pki/tls/cert.pem /etc/pki/tls/openssl.cnf /etc/pki/java',
  fonts: '/etc/fonts /var/cache/fontconfig /etc/X11/rgb.txt',
  python: '/etc/python3* /etc/matplotlibrc',
  perl: '/etc/perl',
  java: '/etc/java /etc/java-* /etc/maven/m2.conf /etc/maven/logging',
  r: '/etc/R/Renviron /etc/R/Makeconf /etc/R/ldpaths /etc/R/javaconf /etc/R/repositories',
  php: '/etc/php/*/mods-available /etc/php/*/cli/conf.d',
  libreOffice: '/etc/libreoffice /var/lib/libreoffice /var/spool/libreoffice',
  imageMagick: '/etc/ImageMagick*',
  ghostscript: '/etc/ghostscript /var/lib/ghostscript',
  tex: '/etc/texmf /etc/texlive /var/lib/texmf',
  groff: '/etc/groff',
  spelling: '/var/lib/aspell /var/lib/dictionaries-common',
  chromium: '/etc/chromium.d',
};

/** Where these programs' own installers put them. */
const PROGRAMS = ['/opt/libreoffice*', '/opt/google/chrome'];

/** Looks anew each time, as packages may be installed while the service runs. */
export function findSystemFiles(root = '/'): { shown: string[]; private: string[] } {
  const find = (pattern: string) => expand(root, pattern.split('/').slice(1));
  const settings = Object.values(SETTINGS)
    .flatMap((patterns) => patterns.split(' '))
    .flatMap(find)
    .filter(isPublic);
  return {
    shown: [...settings, ...PROGRAMS.flatMap(find)],
    // The host keeps these from its other users. Code runs with the service's rights, so they must be covered.
    private: settings.filter((path) => statSync(path).isDirectory()).flatMap(privateWithin),
  };
}

function expand(path: string, [pattern, ...rest]: string[]): string[] {
  if (!existsSync(path)) return [];
  if (pattern === undefined) return [path];
  const names = pattern.endsWith('*') ? entriesOf(path).map(({ name }) => name) : [pattern];
  return names
    .filter((name) => matchesPattern(pattern, name))
    .flatMap((name) => expand(join(path, name), rest));
}

function isPublic(path: string): boolean {
  const stats = statSync(path, { throwIfNoEntry: false });
  const needed = stats?.isDirectory() ? 0o005 : 0o004;
  return stats !== undefined && (stats.mode & needed) === needed;
}

/** Links are passed over: in the sandbox they lead only to what is shown. */
function privateWithin(folder: string): string[] {
  return entriesOf(folder).flatMap((entry) => {
    const path = join(folder, entry.name);
    if (entry.isSymbolicLink()) return [];
    if (!isPublic(path)) return [path];
    return entry.isDirectory() ? privateWithin(path) : [];
  });
}

/** What the service cannot list, code cannot list either. */
function entriesOf(folder: string) {
  try {
    return readdirSync(folder, { withFileTypes: true });
  } catch {
    return [];
  }
}
