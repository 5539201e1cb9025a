apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: plans.autopilot.k0sproject.io, labels: {k0s.k0sproject.io/stack: autopilot}}
spec:
  group: autopilot.k0sproject.io
  scope: Cluster
  names: {plural: plans, kind: Plan}
  versions:
  - {name: v1beta2, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: updateconfigs.autopilot.k0sproject.io, labels: {k0s.k0sproject.io/stack: autopilot}}
spec:
  group: autopilot.k0sproject.io
  scope: Cluster
  names: {plural: updateconfigs, kind: UpdateConfig}
  versions:
  - {name: v1beta2, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
