# docker build --target hub -t localhost/flotilla-hub:0.1.0 .
# docker build --target agent -t localhost/flotilla-agent:0.1.0 .
#
# `cargo dev images` makes the same images with no container engine.

FROM rust:1.95-bookworm AS build
SHELL ["/bin/bash", "-o", "pipefail", "-c"]
WORKDIR /source
COPY . .
RUN cargo build --locked --release -p flotilla-hub -p flotilla-agent \
    && mkdir /libraries \
    && ldd target/release/flotilla-hub target/release/flotilla-agent \
    | grep -oP '\s\K/\S+' | sort -u | xargs cp --parents --dereference --target-directory /libraries

FROM scratch AS base
COPY --from=build /libraries /
USER 65532:65532

FROM base AS hub
COPY --from=build /source/target/release/flotilla-hub /
ENTRYPOINT ["/flotilla-hub"]

FROM base AS agent
COPY --from=build /source/target/release/flotilla-agent /
ENTRYPOINT ["/flotilla-agent"]
