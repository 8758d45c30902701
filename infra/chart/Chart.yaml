apiVersion: v2
name: sakia
description: A Kafka-compatible broker whose only durable state is a bucket
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.28.0-0"
