# One image for the controller, the webhook and the fetcher.
ARG BASE=python:3.12-slim

FROM ${BASE} AS wheel
WORKDIR /src
COPY requirements-build.txt ./
RUN python3 -m venv --without-pip /opt/build \
 && python3 -m pip --python /opt/build/bin/python3 install --no-cache-dir --no-deps \
      --only-binary :all: --requirement requirements-build.txt
COPY . ./
RUN /opt/build/bin/hatchling build --target wheel

FROM ${BASE}

# The root filesystem is read-only in the cluster, so whatever is not compiled here is compiled at every
# start. That includes the standard library, whose bytecode the official images leave out. Level 2 is
# for the controller, which runs with -OO.
COPY requirements.txt /opt/warmpool/
ARG COMPILE="python3 -m compileall -q -j 0 -o 0 -o 2 --hardlink-dupes --invalidation-mode unchecked-hash"
RUN python3 -m venv --without-pip /opt/warmpool \
 && python3 -m pip --python /opt/warmpool/bin/python3 install --no-cache-dir --no-compile --no-deps \
      --only-binary :all: --requirement /opt/warmpool/requirements.txt \
 && $COMPILE /opt/warmpool/lib \
 && $COMPILE -x '/(site-packages|dist-packages|test|tests|idlelib|lib2to3|tkinter|turtledemo)/' \
      "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"

# The command runs with `python -I`, so that no PYTHON* variable of a pod can change what it imports.
COPY --from=wheel /src/dist /opt/warmpool/dist
RUN python3 -m pip --python /opt/warmpool/bin/python3 install --no-cache-dir --no-compile --no-deps \
      --no-index /opt/warmpool/dist/*.whl \
 && sed -i '1c #!/opt/warmpool/bin/python3 -I' /opt/warmpool/bin/warmpool \
 && cd /opt/warmpool/lib/python3*/site-packages \
 && $COMPILE controller fetcher shared warmpool webhook

ENV PATH=/opt/warmpool/bin:/usr/local/bin:/usr/bin:/bin
USER 10001:10001
ENTRYPOINT ["warmpool"]
