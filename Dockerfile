# One image for the controller, the webhook and the fetcher.
ARG BASE=python:3.12-slim
FROM ${BASE}

# The root filesystem is read-only in the cluster, so whatever is not compiled here is compiled at every
# start. That includes the standard library, whose bytecode the official images leave out.
COPY requirements.txt /opt/warmpool/
RUN python3 -m venv --without-pip /opt/warmpool \
 && python3 -m pip --python /opt/warmpool/bin/python3 install --no-cache-dir --no-compile --no-deps \
      --only-binary :all: --requirement /opt/warmpool/requirements.txt \
 && python3 -m compileall -q -j 0 --invalidation-mode unchecked-hash /opt/warmpool/lib \
 && python3 -m compileall -q -j 0 --invalidation-mode unchecked-hash \
      -x '/(site-packages|dist-packages|test|tests|idlelib|lib2to3|tkinter|turtledemo)/' \
      "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"

COPY shared /opt/warmpool/app/shared
COPY webhook /opt/warmpool/app/webhook
COPY controller /opt/warmpool/app/controller
COPY warmpool /opt/warmpool/app/warmpool
# What installing the wheel would do, without a build backend: the path, the command and the version.
RUN cd /opt/warmpool \
 && echo /opt/warmpool/app > "$(echo lib/python3*/site-packages)/warmpool.pth" \
 && printf '%s\n' '#!/opt/warmpool/bin/python3 -I' 'from warmpool.__main__ import main' \
      'raise SystemExit(main())' > bin/warmpool \
 && python3 -m compileall -q --invalidation-mode unchecked-hash app \
 && mkdir app/fission_warmpool.dist-info \
 && bin/python3 -c 'import warmpool; print("Name: fission-warmpool\nVersion:", warmpool.__version__)' \
      > app/fission_warmpool.dist-info/METADATA \
 && chmod -R a+rX app && chmod a+rx bin/warmpool

ENV PATH=/opt/warmpool/bin:/usr/local/bin:/usr/bin:/bin
USER 10001:10001
ENTRYPOINT ["warmpool"]
