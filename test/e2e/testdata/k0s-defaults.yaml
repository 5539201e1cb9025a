# k0s's defaults, spelt out, but for kube-proxy's mode: a bare lab host has no iptables.
apiVersion: k0s.k0sproject.io/v1beta1
kind: ClusterConfig
metadata: {name: k0s}
spec:
  api: {port: 6443, k0sApiPort: 9443, ca: {expiresAfter: 87600h0m0s, certificatesExpireAfter: 8760h0m0s}}
  controllerManager: {}
  extensions: {helm: {concurrencyLevel: 5}}
  installConfig:
    users: {etcdUser: etcd, kineUser: kube-apiserver, konnectivityUser: konnectivity-server, kubeAPIserverUser: kube-apiserver, kubeSchedulerUser: kube-scheduler}
  konnectivity: {adminPort: 8133, agentPort: 8132}
  network:
    clusterDomain: cluster.local
    dualStack: {enabled: false}
    kubeProxy: {metricsBindAddress: "0.0.0.0:10249", iptables: {minSyncPeriod: 0s, syncPeriod: 0s}}
    kuberouter: {autoMTU: true, hairpin: Enabled, metricsPort: 8080}
    nodeLocalLoadBalancing: {enabled: false, type: EnvoyProxy, envoyProxy: {apiServerBindPort: 7443, konnectivityServerBindPort: 7132}}
    podCIDR: 10.244.0.0/16
    provider: kuberouter
    serviceCIDR: 10.96.0.0/12
  scheduler: {}
  storage: {type: etcd}
  telemetry: {enabled: false}
