# Makes the proxy serve HTTPS on port 443 of every address, and redirect port 80 to it.
# To use it, put these lines in .env:
#   COMPOSE_FILE=docker-compose.yml:docker-compose.tls.yml
#   TLS_HOST=drift.example.org
services:
  proxy:
    command: [caddy, run, --config, /etc/caddy/Caddyfile.tls]
    environment:
      TLS_HOST: ${TLS_HOST:?set it in .env to the server's host name}
      TLS_ISSUER: ${TLS_ISSUER:-internal}
    volumes: ["./infra/Caddyfile.tls:/etc/caddy/Caddyfile.tls:ro,z"]
    ports: ["443:8443", "80:8081"]
