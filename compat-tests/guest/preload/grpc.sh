#!/bin/bash
# gRPC's C core, which sets SO_ZEROCOPY and TCP_INQ, through its Python module.
# shellcheck source=compat-tests/guest/preload/common.sh disable=SC2317
. "${0%/*}/common.sh"

PYTHONPATH=$FILES/usr/lib/python3/dist-packages LD_LIBRARY_PATH=$FILES/lib \
    exec python3 "$python/grpc_echo.py" "$1" "$address:$port"
