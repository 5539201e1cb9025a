# Three controllers and two workers, reached over one network and joined over another.
# Change the addresses, then: atoll cluster apply -c examples/cluster.yaml
apiVersion: k0sctl.k0sproject.io/v1beta1
kind: Cluster
metadata:
  name: site
x-host: &host
  privateInterface: eth1
spec:
  hosts:
    - <<: *host
      role: controller
      ssh: {address: 192.0.2.11, user: "${SSH_USER:-root}"}
    - <<: *host
      role: controller
      ssh: {address: 192.0.2.12, user: "${SSH_USER:-root}"}
    - <<: *host
      role: controller
      ssh: {address: 192.0.2.13, user: "${SSH_USER:-root}"}
    - <<: *host
      role: worker
      ssh: {address: 192.0.2.21, user: "${SSH_USER:-root}"}
      installFlags:
        - --labels=example.com/disk=ssd
      # Workers import the image bundles in this directory:
      # files:
      #   - {src: images/*.tar, dstDir: /var/lib/k0s/images, perm: 0644}
    - <<: *host
      role: worker
      ssh: {address: 192.0.2.22, user: "${SSH_USER:-root}"}
  k0s:
    config:
      spec:
        network:
          podCIDR: 172.20.0.0/16
          serviceCIDR: 172.21.0.0/16
---
# Any other document is applied to the cluster.
apiVersion: v1
kind: Namespace
metadata:
  name: shop
