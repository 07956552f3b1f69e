# The editor is compiled while the wheel is built, so only this stage needs Node.
FROM node:22-bookworm-slim AS build
RUN apt-get update && apt-get install -y --no-install-recommends python3-venv && python3 -m venv /tools
WORKDIR /source
COPY . .
RUN /tools/bin/pip wheel --no-deps --wheel-dir /wheels .

FROM python:3.11-slim-bookworm
ARG EXTRAS=cluster,knowledge
RUN --mount=from=build,source=/wheels,target=/wheels --mount=source=constraints.txt,target=/constraints.txt \
    pip install --no-cache-dir --constraint /constraints.txt "$(echo /wheels/*.whl)[$EXTRAS]" \
    && useradd --create-home --uid 1000 headrace \
    && install --directory --owner headrace /project /project/.headrace
USER headrace
WORKDIR /project
EXPOSE 3010
ENTRYPOINT ["headrace"]
CMD ["serve", "--host", "0.0.0.0"]
