# A small image for the docker and podman backends, under the name that they use by default:
#
#   docker build -t openclaw-sandbox:bookworm-slim examples/image
#
# The broker brings its own worker and picks the user. Add the tools that your agents need.
FROM docker.io/library/debian:bookworm-slim

RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        ca-certificates curl git jq python3 ripgrep \
    && rm -rf /var/lib/apt/lists/*
