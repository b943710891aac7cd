FROM python:3.11.14-slim-bookworm AS build
COPY pyproject.toml constraints.txt README.md /source/
COPY toolbridge /source/toolbridge
RUN python -m venv /opt/venv && /opt/venv/bin/pip install --no-cache-dir \
    --constraint /source/constraints.txt "/source[mcp,slack,telemetry]"

FROM python:3.11.14-slim-bookworm
# A new volume takes its owner from the folder that it is mounted on.
RUN useradd --uid 10001 --create-home toolbridge && install -d -o toolbridge /data /store
COPY --from=build /opt/venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH PYTHONUNBUFFERED=1
WORKDIR /app
# Your application. Each file that you add here must be let through in .dockerignore too.
COPY worker.py prices.json ./
USER 10001
CMD ["toolbridge", "worker", "worker.py"]
