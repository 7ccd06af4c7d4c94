# shellcheck shell=bash disable=SC2034 # the scripts use the variables
# Sourced by the scripts beside it, whose first argument names the part to play. Each part has a
# directory of its own. FILES is where the program's packages are unpacked.
set -euo pipefail
address=$COMPAT_SERVER_ADDR port=7480 python=${0%/*}/../../python
mkdir "$1" && cd "$1" || exit

# A payload of 2.7 MB. Two hosts share no file, so each end makes its own.
numbers() { seq 400000; }

# Starting "sleep" would keep an emulated processor busy.
await() { until "$@"; do read -rt 0.2 <> <(:) || true; done; }

# The harness ends a load with this file.
is_stopped() { [ -e ../stop ]; }

# converse QUESTION ANSWER COMMAND...: gives the command a line, checks the line that it prints, and
# so on until the load is stopped. Both are formats for the line's number.
# shellcheck disable=SC2059
converse() {
    local question=$1 answer=$2 count=0 wanted line input output
    coproc "${@:3}"
    local pid=$! input=${COPROC[1]} output=${COPROC[0]}
    until is_stopped; do
        printf "$question\n" $((++count)) >&"$input"
        printf -v wanted "$answer" $count
        read -r line <&"$output"
        [ "$line" = "$wanted" ] || { echo "got '$line', not '$wanted'" >&2 && return 1; }
    done
    exec {input}>&-
    wait $pid
    echo "$count answers"
}

# Writes nginx.conf, for a server that logs each request. The arguments are its workers and "listen".
configure_nginx() {
    cat >nginx.conf <<END
daemon off; pid pid; worker_processes $1; events {}
http {
    log_format short \$request_uri; access_log requests short;
    sendfile on; keepalive_requests 1000000;
    $(printf '%s_temp_path temp; ' client_body proxy fastcgi uwsgi scgi)
    server { listen $2; root files; add_header Worker \$pid; }
}
END
}
