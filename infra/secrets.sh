#!/bin/sh
# Add the secrets that docker-compose.yml needs to the file $1. An existing secret is never replaced.
set -eu
umask 077
touch "$1"
chmod 600 "$1"

for name in POSTGRES_PASSWORD REDIS_PASSWORD S3_SECRET_KEY KDRIFT_ADMIN_TOKEN; do
    # Accept every form that Compose accepts: a byte order mark, `export`, spaces, quotes, and LF or CRLF.
    if ! LC_ALL=C grep -Eq "^[^!-~]*(export +)?$name[[:blank:]]*[=:][[:blank:]]*[\"']?[^\"'[:space:]]" "$1"; then
        # The secret is hexadecimal, so that it needs no escaping in a URL.
        secret=$(od -An -v -N24 -tx1 /dev/urandom | tr -d ' \n')
        # End the last line first, if it has no newline.
        [ -z "$(tail -c 1 "$1")" ] || echo >>"$1"
        echo "$name=$secret" >>"$1"
    fi
done
