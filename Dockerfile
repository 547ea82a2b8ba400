# Not built or run by this project's tests. See docs/deployment.md.
FROM python:3.12-slim

RUN --mount=type=bind,target=/src pip install --no-cache-dir -c /src/requirements.lock '/src[cluster]'

RUN useradd --uid 10001 --create-home loop-guard \
    && install -d -o loop-guard -g loop-guard -m 700 /var/lib/loop-guard
USER 10001
VOLUME /var/lib/loop-guard
ENV LOOP_GUARD_DATA_DIR=/var/lib/loop-guard/data \
    XDG_CONFIG_HOME=/var/lib/loop-guard/config \
    PYTHONUNBUFFERED=1

EXPOSE 4100 4101
ENTRYPOINT ["loop-guard"]
CMD ["serve", "--host", "0.0.0.0"]
