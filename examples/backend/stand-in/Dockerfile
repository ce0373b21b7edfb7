# A stand-in for the vendor's base image, with a fake compiler and an empty runtime library.
ARG BASE=debian:12
FROM $BASE
COPY mcc /usr/local/musa/bin/
RUN mkdir /usr/local/musa/lib && echo '!<arch>' >/usr/local/musa/lib/libmusart.a
