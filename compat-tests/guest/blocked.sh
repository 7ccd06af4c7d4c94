#!/bin/bash
# Prints the kernel's stack of each task that is running or that no signal can wake.
for task in /proc/[0-9]*/task/*; do
    if grep -qs '^State:.[DR]' "$task/status"; then cat "$task/comm" "$task/stack"; fi
done
