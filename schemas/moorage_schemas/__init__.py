"""What all sides of Moorage share: Kubernetes kinds, commands and events."""
