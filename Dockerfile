ARG BUILDER=rust:1.100-slim-bookworm
FROM ${BUILDER} AS build
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates tzdata
WORKDIR /source
COPY . .
RUN cargo build --release --locked --bin herdbook
RUN deploy/image-root target/release/herdbook /image

FROM scratch
COPY --from=build /image /
ENV PATH=/usr/bin
USER 65532:65532
ENTRYPOINT ["/usr/bin/herdbook"]
