# From the repository's root: docker build --file infra/Dockerfile --tag sakia:0.2.0 .

FROM rust:1.95-trixie AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo build --locked --profile dist --bin sakia \
    && install --strip target/dist/sakia /sakia \
    && mkdir /empty

# The C library of the stage above and the public authorities' certificates, with no shell or package manager.
FROM gcr.io/distroless/cc-debian13:nonroot
COPY --from=build /sakia /usr/local/bin/sakia
COPY LICENSE /usr/share/doc/sakia/LICENSE
# A new volume takes its owner from the directory that it is mounted on.
COPY --from=build --chown=65532:65532 /empty /var/cache/sakia
# A number, since Kubernetes cannot tell from a name that it is not root.
USER 65532:65532
# Kafka, the peer link, HTTP, Zenoh and the schema registry.
EXPOSE 9092 9093 9090 7447 8081
ENTRYPOINT ["/usr/local/bin/sakia"]
# Not `serve`: with no --store it would keep its data in the container.
CMD ["--help"]
