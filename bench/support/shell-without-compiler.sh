#!/bin/sh
# The shell of npm's scripts in bench/start.mjs. In place of building SQLite's driver, it copies the one at $DRIVER.
if [ "$npm_package_name" = better-sqlite3 ]; then
  mkdir -p build/Release && exec cp "$DRIVER" build/Release/
fi
exec /bin/sh "$@"
