#!/bin/sh
# Print, from the file $1, the variables of a worker that reaches the server through the tunnel of
# docker-compose.remote.yml. The admin's token is not among them.
set -eu
secret() {
    sed -n "s/^$2=//p" "$1" | tail -n 1 | grep . || { echo "$1 has no $2. Run make up first." >&2; exit 1; }
}
postgres=$(secret "$1" POSTGRES_PASSWORD)
redis=$(secret "$1" REDIS_PASSWORD)
s3=$(secret "$1" S3_SECRET_KEY)

cat <<END
KDRIFT_DATABASE_URL=postgresql://kdrift:$postgres@127.0.0.1:15432/kdrift
KDRIFT_BROKER_URL=redis://:$redis@127.0.0.1:16379/0
KDRIFT_S3_URL=http://127.0.0.1:19000
KDRIFT_S3_ACCESS_KEY=kdrift
KDRIFT_S3_SECRET_KEY=$s3
END
