# The exporter, its C library and the CA certificates, with no shell. From the repository's root:
#
#   docker buildx build --file docker/Dockerfile --platform linux/amd64,linux/arm64 --tag cpucache:0.1.0 .
#
# To package a binary that is already built, add `--build-context binary=FOLDER`, where FOLDER holds `cpucache`.

ARG BASE=rust:1.95-slim-bookworm

FROM $BASE AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --package cpucache

FROM scratch AS binary
COPY --from=build /src/target/release/cpucache /

FROM $BASE AS root
COPY --from=binary /cpucache /image/usr/bin/
# A static binary has no libraries to list.
RUN cp --parents --dereference /etc/ssl/certs/ca-certificates.crt \
    $(ldd /image/usr/bin/cpucache | grep -o '/[^ ]*') /image

FROM scratch
LABEL org.opencontainers.image.title="cpucache" \
      org.opencontainers.image.description="Tells which process, container or pod is missing the CPU's caches" \
      org.opencontainers.image.licenses="MIT OR Apache-2.0"
COPY --from=root /image /
COPY LICENSE* /usr/share/doc/cpucache/
ENV PATH=/usr/bin
EXPOSE 10164
# The user is root, because runtimes give added capabilities to no other. Drop all but BPF and PERFMON.
ENTRYPOINT ["cpucache"]
CMD ["serve", "--web.listen-address=:10164"]
