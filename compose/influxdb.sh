#!/bin/sh
# Starts influxd with its users' passwords set to those in the folder $1.
#
# The image's own entrypoint makes users only in a new volume. This sets them at every start, so that a volume from
# before keeps its data. It does so through a first influxd that listens only on the container's own loopback.
set -eu
credentials=$1
address=127.0.0.1:${SETUP_PORT:-8087}

query() {
    printf %s "$1" | curl -fsS --noproxy '*' --data-urlencode q@- "http://$address/query"
}

must() {
    answer=$(query "$1")
    case $answer in *'"error"'*) echo "InfluxDB could not be set up: $answer" >&2 && exit 1 ;; esac
}

user() { # NAME FILE
    password=$(sed "s/[\\\\']/\\\\&/g" "$credentials/$2")
    [ -n "$password" ]
    query "DROP USER \"$1\"" >/dev/null
    must "CREATE USER \"$1\" WITH PASSWORD '$password'"
}

INFLUXDB_HTTP_AUTH_ENABLED=false INFLUXDB_HTTP_PING_AUTH_ENABLED=false INFLUXDB_HTTP_PPROF_AUTH_ENABLED=false \
    INFLUXDB_HTTP_BIND_ADDRESS=$address influxd &
first=$!
trap 'kill $first 2>/dev/null' EXIT
trap 'exit 143' TERM INT
until query "SHOW DATABASES" >/dev/null 2>&1; do
    kill -0 $first
    sleep 0.2
done

must 'CREATE DATABASE "slothound"'
user slothound influxdb-password
must 'GRANT ALL PRIVILEGES TO "slothound"'
user grafana influxdb-reader-password
must 'GRANT READ ON "slothound" TO "grafana"'

kill $first
wait $first || true # the signal may come before it is ready to catch one
trap - EXIT
exec influxd
