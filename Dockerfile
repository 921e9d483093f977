# Compose, or `--build-context project=DIR`, puts the project's folder in this stage's place.
FROM python:3.13-slim AS project

FROM python:3.13-slim AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/stepwell \
    && /opt/stepwell/bin/pip install --no-cache-dir --constraint requirements-dev.txt ".[models,s3]"
# The project's requirements may move a pinned version, but only within Stepwell's ranges.
WORKDIR /wanted
COPY --from=project requirements*.txt ./
RUN if [ -f requirements.txt ]; then \
    /opt/stepwell/bin/pip install --no-cache-dir --requirement requirements.txt "/source[models,s3]"; fi

FROM python:3.13-slim
# A new named volume takes its owner from /data, so the user can create the database there.
RUN useradd --uid 10001 --create-home stepwell \
    && install -d -o stepwell -g stepwell /data /project
COPY --from=build /opt/stepwell /opt/stepwell
ENV PATH=/opt/stepwell/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    STEPWELL_PROJECT=/project \
    STEPWELL_DB=/data/stepwell.db
USER 10001
WORKDIR /project
EXPOSE 8787
CMD ["stepwell", "serve", "--host", "0.0.0.0"]
