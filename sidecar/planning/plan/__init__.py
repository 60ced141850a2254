"""`sidecar plan`: what a change would do, and how many replicas the targets need."""
