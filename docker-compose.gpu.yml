# Gives the worker one NVIDIA GPU. To use it, put this line in .env:
#   COMPOSE_FILE=docker-compose.yml:docker-compose.gpu.yml
services:
  worker:
    environment:
      KDRIFT_DEVICE: cuda
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              device_ids: ["${WORKER_GPU:-0}"]
              capabilities: [gpu]
