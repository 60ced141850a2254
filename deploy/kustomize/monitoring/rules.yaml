# Made by `make generate` from alerts/*.rules.yml. Do not edit.
