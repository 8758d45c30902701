# Turns the schema registry on in each broker of compose.yaml.
#
#   docker compose --file infra/compose/compose.yaml --file infra/compose/registry.yaml up --detach
#
# Clients on the host use http://127.0.0.1:18081, and those in this network http://broker-a:8081.
services:
  broker-a:
    environment: &registry
      SAKIA_REGISTRY_LISTEN: 0.0.0.0:8081
    ports: ["127.0.0.1:18081:8081"]

  broker-b:
    environment: *registry
    ports: ["127.0.0.1:28081:8081"]

  broker-c:
    environment: *registry
    ports: ["127.0.0.1:38081:8081"]
