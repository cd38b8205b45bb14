#!/bin/sh
# Give the file $1 each secret that docker-compose.yml needs. One that is there already is never replaced.
set -eu
umask 077
touch "$1"
chmod 600 "$1"

for name in POSTGRES_PASSWORD REDIS_PASSWORD S3_SECRET_KEY KDRIFT_ADMIN_TOKEN; do
    # As Compose reads the file: after a byte order mark or `export`, with spaces or quotes, and with either line end.
    if ! LC_ALL=C grep -Eq "^[^!-~]*(export +)?$name[[:blank:]]*[=:][[:blank:]]*[\"']?[^\"'[:space:]]" "$1"; then
        # Hexadecimal, so that it can stand in a URL.
        secret=$(od -An -v -N24 -tx1 /dev/urandom | tr -d ' \n')
        [ -z "$(tail -c 1 "$1")" ] || echo >>"$1"
        echo "$name=$secret" >>"$1"
    fi
done
