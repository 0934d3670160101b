# Not yet built: the project's machines have no Docker engine.
FROM rust:1.95.0-slim-bookworm AS build
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ libssl-dev make pkg-config zlib1g-dev
WORKDIR /source
COPY . .
RUN cargo build --locked --release --bin postrider

FROM debian:12.12-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl libssl3 zlib1g \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /source/target/release/postrider /usr/local/bin/
# Mount postrider.toml and the schemas here.
WORKDIR /etc/postrider
USER 65534:65534
ENV POSTRIDER_HTTP__LISTEN=0.0.0.0:9464
EXPOSE 9464
HEALTHCHECK --interval=5s --timeout=3s --start-period=30s \
    CMD ["curl", "--fail", "--silent", "http://127.0.0.1:9464/ready"]
ENTRYPOINT ["postrider"]
CMD ["run"]
