apiVersion: v2
name: moorage
description: A topology-aware, event-sourced resource allocator for Kubernetes
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.34.0-0"
