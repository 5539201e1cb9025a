# Three controllers and two workers on Proxmox. Change the token and the addresses, apply it to a
# controller that runs with --enable-fleet, run `atoll fleet check`, and then remove dryRun.
apiVersion: v1
kind: Secret
metadata:
  name: pve
stringData:
  url: https://192.0.2.5:8006
  token: atoll@pve!fleet
  secret: 00000000-0000-0000-0000-000000000000
  # The content of /etc/pve/pve-root-ca.pem, unless the manager's host trusts that server:
  # root_ca: |
---
apiVersion: k0rdent.mirantis.com/v1beta1
kind: Credential
metadata:
  name: pve
spec:
  identityRef: {kind: Secret, name: pve}
---
apiVersion: k0rdent.mirantis.com/v1beta1
kind: ClusterDeployment
metadata:
  name: shop
spec:
  template: proxmox-atoll
  credential: pve
  dryRun: true
  config:
    controlPlaneNumber: 3
    workersNumber: 2
    controlPlaneEndpointIP: 192.0.2.200
    nameservers: [192.0.2.1]
    proxmox:
      pool: atoll
      addresses: [192.0.2.20-192.0.2.39]
      prefix: 24
      gateway: 192.0.2.1
    controlPlane: {vmTemplate: debian-12}
    worker: {vmTemplate: debian-12, cpus: 4, memory: 8192, rootVolumeSize: 60}
