# A machine runs one of these services, so name it: docker compose up --detach site
name: sitecal

x-hardened: &hardened
  restart: unless-stopped
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 30s
  logging:
    driver: local # rotated, unlike the default

services:
  coordinator:
    <<: *hardened
    profiles: [coordinator]
    image: localhost/sitecal-coordinator
    pull_policy: never
    build:
      context: ..
      dockerfile: deploy/containers/coordinator.Containerfile
    environment:
      SITECAL_METRICS: 0.0.0.0:9464
    ports:
      - 8443:8443
      - 127.0.0.1:9464:9464
    volumes:
      - coordinator:/var/lib/sitecal

  site: &site
    <<: *hardened
    profiles: [site]
    image: localhost/sitecal-site
    pull_policy: never
    build:
      context: ..
      dockerfile: deploy/containers/site.Containerfile
    environment:
      SITECAL_METRICS: 0.0.0.0:9465
      HTTPS_PROXY: # each is passed on if it is set
      NO_PROXY:
    ports:
      - 127.0.0.1:9465:9465
    volumes:
      - site:/var/lib/sitecal
      - type: bind
        source: ${SITECAL_DATA:-/srv/pathology}
        target: /data
        read_only: true
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]

  # The same site, on a machine without an NVIDIA GPU.
  site-cpu:
    <<: *site
    profiles: [site-cpu]
    deploy: {}

volumes:
  coordinator:
  site:
