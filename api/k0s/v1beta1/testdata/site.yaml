apiVersion: k0s.k0sproject.io/v1beta1
kind: ClusterConfig
metadata:
  name: harbour
  labels:
    name: harbour
spec:
  api:
    address: 192.0.2.10
    onlyBindToAddress: true
    port: 6444
    sans:
      - k8s.example.com
      - 192.0.2.100
    extraArgs:
      audit-log-maxage: 30
  storage:
    type: kine
    kine:
      dataSource: postgres://atoll:hunter2@192.0.2.20/atoll
  network:
    podCIDR: 172.20.0.0/16
    serviceCIDR: 172.21.0.0/16
    kuberouter:
      mtu: 1400
  featureGates:
    - name: ImageVolume
      enabled: true
      components:
        - kubelet
  workerProfiles:
    - name: small
      values:
        maxPods: 30
        evictionHard:
          memory.available: 100Mi
