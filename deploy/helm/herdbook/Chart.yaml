apiVersion: v2
name: herdbook
description: A Kubernetes node-pool controller that can prove why it did what it did
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [nodes, machines, kubevirt, libvirt, vsphere, azure]
