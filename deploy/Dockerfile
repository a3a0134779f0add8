# The gateway's image. Its context is a folder that holds the program:
#
#     cargo build --release --locked
#     docker build --file deploy/Dockerfile --tag REGISTRY/sandtree target/release
ARG BASE=debian:13-slim
FROM $BASE
RUN command -v git || { apt-get update && apt-get install -y --no-install-recommends ca-certificates git && rm -rf /var/lib/apt/lists; }
COPY sandtree /usr/local/bin/sandtree
USER 65532:65532
ENTRYPOINT ["sandtree"]
