# PostgreSQL, an S3 store, both servers and workers. docs/deploy.md has the steps.
name: gcl

x-gcl: &gcl
  image: gcl
  build: {context: .., dockerfile: deploy/Dockerfile}
  init: true
  restart: unless-stopped

x-access: &access
  GCL_STORE: s3://gcl/store
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_ACCESS_KEY_ID: gcl
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?Set S3_SECRET in deploy/.env}
  AWS_DEFAULT_REGION: us-east-1
  PREFECT_API_AUTH_STRING: gcl:${PASSWORD:?Set PASSWORD in deploy/.env}
  MLFLOW_TRACKING_USERNAME: gcl
  MLFLOW_TRACKING_PASSWORD: ${PASSWORD}

x-worker: &worker
  <<: *gcl
  environment:
    <<: *access
    PREFECT_API_URL: http://server:4200/api
    MLFLOW_TRACKING_URI: http://server:5000
  depends_on:
    server: {condition: service_healthy}

services:
  database:
    image: postgres:18
    restart: unless-stopped
    environment:
      POSTGRES_USER: gcl
      POSTGRES_PASSWORD: ${DATABASE_PASSWORD:?Set DATABASE_PASSWORD in deploy/.env}
    volumes:
      - database:/var/lib/postgresql
      - ./databases.sql:/docker-entrypoint-initdb.d/databases.sql:ro
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, gcl, --dbname, mlflow]
      interval: 5s
      retries: 24

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    command: [server, -s3, -master.telemetry=false, -volume.max=0]
    environment:
      AWS_ACCESS_KEY_ID: gcl
      AWS_SECRET_ACCESS_KEY: ${S3_SECRET}
    volumes: [s3:/data]
    ports: ["${LISTEN:-127.0.0.1}:8333:8333"]

  bucket:
    <<: *gcl
    restart: on-failure
    command: [python, -c, "import s3fs; s3fs.S3FileSystem().makedirs('gcl', exist_ok=True)"]
    environment: *access
    depends_on: [s3]

  server:
    <<: *gcl
    hostname: server
    command: [gcl, up, --host, 0.0.0.0, --cpu-workers, "0"]
    environment:
      <<: *access
      PREFECT_SERVER_API_AUTH_STRING: gcl:${PASSWORD}
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://gcl:${DATABASE_PASSWORD}@database/prefect
      MLFLOW_TRACKING_URI: postgresql+psycopg2://gcl:${DATABASE_PASSWORD}@database/mlflow
      MLFLOW_SERVER_ALLOWED_HOSTS: ${PUBLIC_HOST:-localhost}
    volumes: [server:/home/gcl]
    ports: ["${LISTEN:-127.0.0.1}:4200:4200", "${LISTEN:-127.0.0.1}:5000:5000"]
    depends_on:
      database: {condition: service_healthy}
      bucket: {condition: service_completed_successfully}
    healthcheck:
      test: [CMD, python, -c, "from gcl_core.flows.servers import Addresses; assert Addresses.running()"]
      interval: 5s
      start_period: 3m

  worker:
    <<: *worker
    command: [gcl, worker, --cpu-workers, "1"]

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    command: [gcl, worker]
    gpus: all

volumes:
  database:
  s3:
  server:
