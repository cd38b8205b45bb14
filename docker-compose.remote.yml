# Opens database, broker and storage on this machine's loopback, for the SSH tunnel of a worker elsewhere.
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

# The network `back` is internal, and so publishes nothing.
networks:
  tunnel:
