apiVersion: v2
name: llm-slo-sidecar
description: A proxy in front of an LLM server that measures how long people wait
version: 0.1.0
appVersion: 0.1.0
