# A cluster as k0s leaves it, in outline. First what a restore retires.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: kube-router, namespace: kube-system, labels: {k0s.k0sproject.io/stack: kuberouter}}
spec:
  selector: {matchLabels: {k8s-app: kube-router}}
  template:
    metadata: {labels: {k8s-app: kube-router}}
    spec: {tolerations: [{operator: Exists}], containers: [{name: main, image: "k0s.test/kube-router", imagePullPolicy: Never}]}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: kube-proxy, namespace: kube-system, labels: {k0s.k0sproject.io/stack: kubeproxy}}
spec:
  selector: {matchLabels: {k8s-app: kube-proxy}}
  template:
    metadata: {labels: {k8s-app: kube-proxy}}
    spec: {tolerations: [{operator: Exists}], containers: [{name: main, image: "k0s.test/kube-proxy", imagePullPolicy: Never}]}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: konnectivity-agent, namespace: kube-system, labels: {k0s.k0sproject.io/stack: konnectivity}}
spec:
  selector: {matchLabels: {k8s-app: konnectivity-agent}}
  template:
    metadata: {labels: {k8s-app: konnectivity-agent}}
    spec: {tolerations: [{operator: Exists}], containers: [{name: main, image: "k0s.test/konnectivity-agent", imagePullPolicy: Never}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: coredns, namespace: kube-system, labels: {k0s.k0sproject.io/stack: coredns}}
spec:
  selector: {matchLabels: {k8s-app: kube-dns}}
  template:
    metadata: {labels: {k8s-app: kube-dns}}
    spec: {tolerations: [{operator: Exists}], containers: [{name: main, image: "k0s.test/coredns", imagePullPolicy: Never}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: metrics-server, namespace: kube-system, labels: {k0s.k0sproject.io/stack: metricserver}}
spec:
  selector: {matchLabels: {k8s-app: metrics-server}}
  template:
    metadata: {labels: {k8s-app: metrics-server}}
    spec: {tolerations: [{operator: Exists}], containers: [{name: main, image: "k0s.test/metrics-server", imagePullPolicy: Never}]}
---
apiVersion: v1
kind: Service
metadata: {name: kube-dns, namespace: kube-system, labels: {k0s.k0sproject.io/stack: coredns}}
spec: {clusterIP: 10.96.0.10, selector: {k8s-app: kube-dns}, ports: [{name: dns, port: 53, protocol: UDP}, {name: metrics, port: 9153}]}
---
apiVersion: v1
kind: Service
metadata: {name: metrics-server, namespace: kube-system, labels: {k0s.k0sproject.io/stack: metricserver}}
spec: {selector: {k8s-app: metrics-server}, ports: [{port: 443}]}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: coredns, namespace: kube-system, labels: {k0s.k0sproject.io/stack: coredns}}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: kube-router, namespace: kube-system, labels: {k0s.k0sproject.io/stack: kuberouter}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: worker-config-default-1.36, namespace: kube-system, labels: {k0s.k0sproject.io/stack: k0s-worker-config-1.36, k0s.k0sproject.io/worker-profile: default}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: kube-router, labels: {k0s.k0sproject.io/stack: kuberouter}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: node-autoapprove-bootstrap, labels: {k0s.k0sproject.io/stack: bootstraprbac}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:certificates.k8s.io:certificatesigningrequests:nodeclient"}
subjects: [{kind: Group, name: "system:bootstrappers"}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: metrics-server-auth-reader, namespace: kube-system, labels: {k0s.k0sproject.io/stack: metricserver}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "view"}
subjects: [{kind: ServiceAccount, name: metrics-server}]
---
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata: {name: k0s-ctrl-former, namespace: kube-node-lease}
---
apiVersion: autopilot.k0sproject.io/v1beta2
kind: Plan
metadata: {name: autopilot}
---
apiVersion: autopilot.k0sproject.io/v1beta2
kind: UpdateConfig
metadata: {name: nightly, finalizers: [updateconfig.autopilot.k0sproject.io]}
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1beta1.metrics.k8s.io, labels: {k0s.k0sproject.io/stack: metricserver}}
spec:
  {group: metrics.k8s.io, version: v1beta1, groupPriorityMinimum: 100, versionPriority: 100, insecureSkipTLSVerify: true,
   service: {name: metrics-server, namespace: kube-system}}
---
# Then what is the user's.
apiVersion: v1
kind: Node
metadata:
  name: w1
  labels: {rack: a7, kubernetes.io/hostname: w1}
  annotations: {k0sproject.io/autopilot-signal-version: v2, k0sproject.io/autopilot-signal-data: "{}"}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: mine, namespace: kube-system, labels: {k0s.k0sproject.io/stack: my-stack}}
spec:
  selector: {matchLabels: {k8s-app: mine}}
  template:
    metadata: {labels: {k8s-app: mine}}
    spec: {tolerations: [{operator: Exists}], containers: [{name: main, image: "atoll.test/probe:1", imagePullPolicy: Never}]}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: my-settings, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: my-dashboards, labels: {k0s.k0sproject.io/stack: metrics}}
---
apiVersion: v1
kind: Namespace
metadata: {name: doomed}
