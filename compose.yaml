# One shared server. Not built or run by this project's tests. See docs/deployment.md.
services:
  loop-guard:
    build: .
    restart: unless-stopped
    environment:
      LOOP_GUARD_TOKEN: ${LOOP_GUARD_TOKEN:?Set it to a long random text}
      LOOP_GUARD_READ_TOKEN:
      LOOP_GUARD_TRACES_TOKEN:
      TEAM_OPENAI_KEY:
      TEAM_ANTHROPIC_KEY:
    ports: # For this machine alone. Widen them once there is TLS.
      - 127.0.0.1:4100:4100
      - 127.0.0.1:4101:4101
    volumes:
      - state:/var/lib/loop-guard
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 30s # Calls in flight get 20 s to finish.
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:4101/healthz', timeout=3)"]
      interval: 15s

volumes:
  state:
