#!/bin/sh
# Fills the folder $1 with the stack's credentials. Each is random, and is kept from one start to the next, unless .env
# gives it. Only this project's containers mount that folder.
set -eu
cd "$1"

keep() { # FILE [GIVEN VALUE]
    if [ -n "${2:-}" ]; then
        printf %s "$2" >"$1"
    elif [ ! -s "$1" ]; then
        od -An -N16 -tx1 /dev/urandom | tr -d ' \n' >"$1"
    fi
    chmod 644 "$1" # each container has a user of its own
}

keep influxdb-password "${INFLUXDB_PASSWORD:-}"
keep influxdb-reader-password
keep influxdb-token "slothound:$(cat influxdb-password)"
keep grafana-password "${GRAFANA_PASSWORD:-}"
keep worker-secret
