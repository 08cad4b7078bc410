# From the project's root:
#   docker build --file deploy/containers/coordinator.Containerfile --tag sitecal-coordinator .
ARG BASE=docker.io/library/python:3.11-slim-bookworm

FROM ${BASE} AS build
COPY . /source
RUN python /source/deploy/bundle.py coordinator /bundle --keep /opt/sitecal \
    && cp /bundle/sbom.cdx.json /bundle/requirements.txt /opt/sitecal/

FROM ${BASE}
RUN groupadd --gid 10001 sitecal \
    && useradd --uid 10001 --gid 10001 --home-dir /var/lib/sitecal --shell /usr/sbin/nologin sitecal \
    && install --directory --owner 10001 --group 10001 --mode 0700 /var/lib/sitecal
COPY --from=build /opt/sitecal /opt/sitecal
ENV PATH=/opt/sitecal/bin:$PATH \
    HOME=/var/lib/sitecal \
    SITECAL_DIR=/var/lib/sitecal/coordinator \
    SITECAL_HEALTH=127.0.0.1:9466
USER 10001:10001
WORKDIR /var/lib/sitecal
VOLUME /var/lib/sitecal
EXPOSE 8443
HEALTHCHECK --interval=30s --timeout=15s --start-period=2m \
    CMD ["python", "-m", "sitecal_shared.monitoring.health"]
ENTRYPOINT ["sitecal", "coordinator"]
CMD ["run"]
