# Debian rather than Alpine: Temporal's SDK needs glibc.
FROM node:22.22.0-bookworm-slim AS base
# Temporal's SDK reads the system's root certificates, not Node's.
RUN apt-get update \
  && apt-get install --yes --no-install-recommends ca-certificates bubblewrap git python3 python3-pip python3-venv tini \
  && rm -rf /var/lib/apt/lists/*
WORKDIR /app

FROM base AS build
# better-sqlite3 compiles itself when it cannot get a prebuilt binary.
RUN apt-get update && apt-get install --yes --no-install-recommends g++ make python3
COPY package.json package-lock.json ./
# `prepare` would build, and the sources come later so that this layer is cached.
RUN npm pkg delete scripts.prepare && npm ci
COPY tsconfig*.json ./
COPY scripts scripts
COPY workflows workflows
COPY activities activities
COPY src src
COPY console console
RUN npm run build && node scripts/prune-for-image.mjs

FROM base
ENV NODE_ENV=production
COPY --from=build /app/package.json ./
COPY --from=build /app/node_modules node_modules
COPY --from=build /app/dist dist
COPY skills skills
# What the skill "perdure-manual" gives an agent to read.
COPY README.md tsconfig.json ./
COPY docs docs
COPY workflows workflows
COPY activities activities
COPY src src
RUN install -d -o node -g node /data
# By number, which Kubernetes needs to see that it is not root.
USER 1000:1000
VOLUME /data
EXPOSE 7860
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s \
  CMD ["node", "-e", "fetch('http://127.0.0.1:7860/readyz').then((reply) => process.exit(reply.ok ? 0 : 1))"]
# As process 1, Node would not reap what a command leaves behind.
ENTRYPOINT ["tini", "--", "node", "/app/dist/src/cli/main.js"]
CMD ["serve", "--host", "0.0.0.0", "--data", "/data"]
