#!/bin/bash
# Prints the other people's crates that are built into our files, each as "NAME vVERSION".
set -euo pipefail
cd "$(dirname "$0")/.."
cargo tree --locked --edges normal,build --prefix none | grep -v ' (/' | cut -d' ' -f1,2 | grep . | sort -u
