# The default image of `--backend docker`: docker build -t redraft-ml image
FROM python:3.11-slim-bookworm
COPY install.sh /opt/
RUN sh /opt/install.sh
