#!/bin/bash
# check-imports.sh FILE...: fails if one needs more than glibc 2.28, GCC 8's libgcc_s and rdma-core 28.
set -euo pipefail
known='@(GLIBC_2\.([0-9]|1[0-9]|2[0-8])(\.[0-9]+)?|IBVERBS_1\.[0-8]|GCC_[3-7]\.[0-9.]+)$'
libraries='^(lib(c\.so\.6|m\.so\.6|pthread\.so\.0|dl\.so\.2|gcc_s\.so\.1|ibverbs\.so\.1)|ld-linux.*)$'

status=0
for file; do
    # A weak symbol without a version may be missing. One with a version needs that version.
    imports=$(readelf --wide --dyn-syms "$file" | awk '$7 == "UND" && ($5 == "GLOBAL" || $8 ~ /@/) { print $8 }')
    needed=$(readelf --dynamic "$file" | sed -n 's/.*(NEEDED).*\[\(.*\)\]/\1/p')
    for name in $(grep -Ev "$known" <<<"$imports" || true) $(grep -Ev "$libraries" <<<"$needed" || true); do
        echo "$file needs $name" >&2
        status=1
    done
done
exit $status
