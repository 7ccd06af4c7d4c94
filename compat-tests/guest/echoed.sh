#!/bin/bash
# echoed.sh COMMAND...: gives the command 2 MB as its input, and checks that it prints them back.
# The input stops half way for PAUSE seconds.
set -euo pipefail

seq 300000 >payload
{ head -c 1M && sleep "${PAUSE:-0}" && cat; } <payload | "$@" >copy
cmp payload copy
echo "all of it came back"
