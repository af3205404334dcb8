# From the root of a clone: docker build --platform linux/amd64 --file infra/Dockerfile --tag IMAGE .
# A build refuses workers whose code or decoders differ from its own, so flows and workers share an image.

FROM apache/beam_python3.11_sdk:2.77.0 AS beam

# Not built on Beam's image, whose preinstalled packages are not the lock's.
FROM python:3.11-slim-bookworm AS installed

# The environment keeps its pip: Beam's boot program asks pip whether Beam is installed.
RUN python -m venv /opt/shardsmith
ENV PATH=/opt/shardsmith/bin:$PATH

COPY requirements.lock /opt/source/
# The lock is complete. Left to resolve, pip may take a package with extras for one that is not pinned.
RUN pip install --no-cache-dir --no-deps --only-binary :all: --require-hashes -r /opt/source/requirements.lock

COPY . /opt/source/
RUN pip install --no-cache-dir --no-deps /opt/source && pip check

# Prefect's own commands do not load Shardsmith's defaults.
ENV DO_NOT_TRACK=1 \
    PREFECT_SERVER_ANALYTICS_ENABLED=false \
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY=false \
    PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS=false

# Beam's boot program writes the job's options to the working folder.
WORKDIR /var/lib/shardsmith


# --target spark: a Spark master, a Spark worker, or the launcher of builds on them.
FROM installed AS spark

RUN apt-get update \
    && apt-get install --yes --no-install-recommends maven openjdk-17-jdk-headless procps \
    && rm -rf /var/lib/apt/lists/*
# Apache's own package of Spark, on which the tests' cluster runs too.
RUN pip install --no-cache-dir --no-deps --target /opt/spark pyspark==3.5.10
ENV SPARK_HOME=/opt/spark/pyspark \
    PATH=$PATH:/opt/spark/pyspark/bin


# The default target: Dataflow's sdk_container_image. With --entrypoint shardsmith, it runs the flows.
FROM installed AS worker

COPY --from=beam /opt/apache/beam/boot /opt/apache/beam/LICENSE /opt/apache/beam/NOTICE /opt/apache/beam/
# Or the boot program would make an environment of its own, which sees the system's packages and not ours.
ENV RUN_PYTHON_SDK_IN_DEFAULT_ENVIRONMENT=1
ENTRYPOINT ["/opt/apache/beam/boot"]
