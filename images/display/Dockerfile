# An image for --display: docker build -t sandtree-display images/display
# For a toolchain too, name any image that is based on Debian: --build-arg BASE=node:22-bookworm
ARG BASE=debian:bookworm-slim
FROM $BASE
RUN apt-get update \
    && apt-get install --yes --no-install-recommends chromium xvfb matchbox-window-manager xterm \
        fonts-dejavu-core fonts-noto-cjk fonts-noto-color-emoji \
    && rm -rf /var/lib/apt/lists/*
ENV LANG=C.UTF-8
