#!/bin/sh
# Print the settings for a worker that reaches the server through an SSH tunnel (see docker-compose.remote.yml).
# The passwords come from the file $1. The admin's token is left out, because a worker does not need it.
set -eu
export LC_ALL=C

# Print the variable $2 from the file $1 as Compose reads it: without a line end, quotes, outer spaces or a comment.
secret() {
    line=$(tr -d '\r' <"$1" | sed -En "s/^[^!-~]*(export +)?$2[[:blank:]]*[=:][[:blank:]]*//p" | tail -n 1)
    case $line in
        \"*) value=$(printf '%s\n' "$line" | sed -E 's/^"([^"]*)"[[:blank:]]*(#.*)?$/\1/') ;;
        \'*) value=$(printf '%s\n' "$line" | sed -E "s/^'([^']*)'[[:blank:]]*(#.*)?\$/\1/") ;;
        *) value=$(printf '%s\n' "$line" | sed -E 's/ #.*//; s/[[:blank:]]+$//') ;;
    esac
    case $value in
        "") echo "$1 has no $2. Run make up first." >&2; exit 1 ;;
        *[\$\\\"\']*) echo "$2 in $1 holds a \$, a backslash or a quote. Write the variables by hand." >&2; exit 1 ;;
    esac
    printf '%s\n' "$value"
}

# Print NAME=VALUE, quoted if necessary, so that a shell and systemd both read the same value.
assign() {
    case $2 in
        *[!A-Za-z0-9_.:/@+=%,-]*) printf "%s='%s'\n" "$1" "$2" ;;
        *) printf '%s=%s\n' "$1" "$2" ;;
    esac
}

postgres=$(secret "$1" POSTGRES_PASSWORD)
redis=$(secret "$1" REDIS_PASSWORD)
s3=$(secret "$1" S3_SECRET_KEY)

assign KDRIFT_DATABASE_URL "postgresql://kdrift:$postgres@127.0.0.1:15432/kdrift"
assign KDRIFT_BROKER_URL "redis://:$redis@127.0.0.1:16379/0"
assign KDRIFT_S3_URL http://127.0.0.1:19000
assign KDRIFT_S3_ACCESS_KEY kdrift
assign KDRIFT_S3_SECRET_KEY "$s3"
