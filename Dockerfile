# Untested: this image has never been built.
#
#   docker build -t viewmill .
#   docker run -e VIEWMILL_ADMIN_PASSWORD -p 127.0.0.1:6543:6543 -p 127.0.0.1:8642:8642 -v viewmill:/data viewmill

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --workspace --locked

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system --uid 10001 viewmill \
    && install -d -o viewmill /data
COPY --from=build /source/target/release/viewmill /usr/local/bin/viewmill
USER viewmill
# These are beyond loopback, so the server does not start without VIEWMILL_ADMIN_PASSWORD.
ENV VIEWMILL_PG=0.0.0.0:6543 VIEWMILL_HTTP=0.0.0.0:8642 VIEWMILL_DATA_DIR=/data
VOLUME /data
EXPOSE 6543 8642
ENTRYPOINT ["viewmill"]
CMD ["serve"]
