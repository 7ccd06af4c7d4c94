#!/bin/bash
# echoed.sh COMMAND...: gives the command 2 MB as its input, and checks that it prints them back.
set -euo pipefail

seq 300000 >payload
"$@" <payload >copy
cmp payload copy
echo "all of it came back"
