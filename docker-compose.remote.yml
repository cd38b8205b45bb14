# Publishes the database, broker and storage on loopback, so that a worker on another machine can reach them over SSH.
# To use it, put this line in .env:
#   COMPOSE_FILE=docker-compose.yml:docker-compose.remote.yml
services:
  postgres:
    networks: [tunnel]
    ports: ["127.0.0.1:15432:5432"]
  redis:
    networks: [tunnel]
    ports: ["127.0.0.1:16379:6379"]
  minio:
    networks: [tunnel]
    ports: ["127.0.0.1:19000:9000"]

# Docker publishes no ports from the internal network `back`, so these services also join an ordinary network.
networks:
  tunnel:
