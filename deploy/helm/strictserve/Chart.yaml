apiVersion: v2
name: strictserve
description: An OpenAI-compatible server whose structured output is always valid
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
