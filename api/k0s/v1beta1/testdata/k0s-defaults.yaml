# Every default of k0s spelt out, in the shape that its "config create" prints.
apiVersion: k0s.k0sproject.io/v1beta1
kind: ClusterConfig
metadata:
  creationTimestamp: null
  name: k0s
  namespace: kube-system
spec:
  api:
    address: 192.0.2.10
    ca:
      certificatesExpireAfter: 8760h0m0s
      expiresAfter: 87600h0m0s
    k0sApiPort: 9443
    port: 6443
    sans:
    - 192.0.2.10
    - fe80::1
  controllerManager: {}
  extensions:
    helm:
      charts: null
      concurrencyLevel: 5
      repositories: null
    storage:
      create_default_storage_class: false
      type: external_storage
  images:
    calico:
      cni: {image: quay.io/k0sproject/calico-cni, version: v3.32.1-2}
      kubecontrollers: {image: quay.io/k0sproject/calico-kube-controllers, version: v3.32.1-2}
      node: {image: quay.io/k0sproject/calico-node, version: v3.32.1-2}
      windows:
        cni: {image: docker.io/calico/cni-windows, version: v3.32.1}
        node: {image: docker.io/calico/node-windows, version: v3.32.1}
    coredns: {image: quay.io/k0sproject/coredns, version: 1.14.6-k0s.0}
    default_pull_policy: IfNotPresent
    konnectivity: {image: quay.io/k0sproject/apiserver-network-proxy-agent, version: v0.36.0-k0s.0}
    kubeproxy: {image: quay.io/k0sproject/kube-proxy, version: v1.37.1}
    kuberouter:
      cni: {image: quay.io/k0sproject/kube-router, version: v2.10.0-iptables1.8.13-k0s.1}
      cniInstaller: {image: quay.io/k0sproject/cni-node, version: v1.9.1-k0s.1-mac-pinning}
    metricsserver: {image: quay.io/k0sproject/metrics-server, version: v0.9.0-k0s.0}
    pause: {image: quay.io/k0sproject/pause, version: 3.10.2-0}
    pushgateway: {image: quay.io/k0sproject/pushgateway-ttl, version: 1.4.0-k0s.2}
    windows:
      kubeproxy: {image: docker.io/sigwindowstools/kube-proxy, version: v1.37.1}
      pause: {image: registry.k8s.io/pause, version: 3.10.2}
  installConfig:
    users:
      etcdUser: etcd
      kineUser: kube-apiserver
      konnectivityUser: konnectivity-server
      kubeAPIserverUser: kube-apiserver
      kubeSchedulerUser: kube-scheduler
  konnectivity:
    adminPort: 8133
    agentPort: 8132
  network:
    calico:
      flexVolumeDriverPath: /usr/libexec/kubernetes/kubelet-plugins/volume/exec/nodeagent~uds
      mode: vxlan
      mtu: 1450
      overlay: Always
      vxlanPort: 4789
      vxlanVNI: 4096
      wireguard: false
    clusterDomain: cluster.local
    controlPlaneLoadBalancing:
      enabled: false
      keepalived: {userSpaceProxyBindPort: 6444}
      type: Keepalived
    dualStack:
      enabled: false
    kubeProxy:
      healthzBindAddress: 0.0.0.0:10256
      iptables:
        masqueradeAll: false
        masqueradeBit: null
        minSyncPeriod: 0s
        syncPeriod: 0s
      ipvs:
        excludeCIDRs: null
        minSyncPeriod: 0s
        scheduler: ""
        strictARP: false
        syncPeriod: 0s
        tcpFinTimeout: 0s
        tcpTimeout: 0s
        udpTimeout: 0s
      metricsBindAddress: 0.0.0.0:10249
      mode: iptables
      nftables:
        minSyncPeriod: 0s
        syncPeriod: 0s
    kuberouter:
      autoMTU: true
      hairpin: Enabled
      ipMasq: false
      metricsPort: 8080
      mtu: 0
      peerRouterASNs: ""
      peerRouterIPs: ""
    nodeLocalLoadBalancing:
      enabled: false
      envoyProxy:
        apiServerBindPort: 7443
        image: {image: quay.io/k0sproject/envoy-distroless, version: v1.39.0}
        konnectivityServerBindPort: 7132
      type: EnvoyProxy
    podCIDR: 10.244.0.0/16
    provider: kuberouter
    serviceCIDR: 10.96.0.0/12
  scheduler: {}
  storage:
    etcd:
      externalCluster: null
      peerAddress: 192.0.2.10
    type: etcd
  telemetry:
    enabled: false
status: {}
