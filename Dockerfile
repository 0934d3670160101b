FROM rust:1.95.0-slim-bookworm AS build
# The upgrade is for the libraries that are copied into the image.
RUN apt-get update \
    && apt-get upgrade -y \
    && apt-get install -y --no-install-recommends \
        busybox ca-certificates g++ libssl-dev make pkg-config tzdata zlib1g-dev
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo build --locked --release --bin postrider \
    && deploy/image-root target/release/postrider /image

FROM scratch
COPY --from=build /image /
# Mount postrider.toml and the schemas here.
WORKDIR /etc/postrider
USER 65534:65534
ENV PATH=/usr/local/bin:/usr/bin \
    POSTRIDER_HTTP__LISTEN=0.0.0.0:9464
EXPOSE 9464
HEALTHCHECK --interval=5s --timeout=3s --start-period=30s \
    CMD ["busybox", "wget", "-q", "-Y", "off", "-O", "-", "http://127.0.0.1:9464/ready"]
ENTRYPOINT ["postrider"]
CMD ["run"]
