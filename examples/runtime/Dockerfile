# docker build -t warmpool-python examples/runtime
ARG BASE=python:3.12-slim
FROM ${BASE}

# A base that has aiohttp already needs no network.
RUN python3 -c "import aiohttp" 2>/dev/null || python3 -m pip install --no-cache-dir "aiohttp>=3.13,<4"
COPY server.py /app/server.py

USER 10001:10001
EXPOSE 8888
ENTRYPOINT ["python3", "-u", "/app/server.py"]
