"""The admin port: metrics, health and records. The proxy port serves none of it."""
