#!/bin/sh
# Takes a snapshot, and replicates for a day. Run it under a supervisor that always restarts it.
# litestream.yml, beside it, lists the variables.
set -eu
config=$(dirname "$0")/litestream.yml

[ -s "$STEPWELL_DB" ] || echo "Waiting for a database at $STEPWELL_DB" >&2
until [ -s "$STEPWELL_DB" ]; do sleep 1; done
litestream replicate -config "$config" -once -force-snapshot -enforce-retention
exec timeout 86400 litestream replicate -config "$config"
