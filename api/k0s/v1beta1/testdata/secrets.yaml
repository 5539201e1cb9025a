# Every place that can hold a secret holds "hunter2".
metadata:
  annotations: {last-applied: hunter2}
spec:
  api:
    extraArgs: {oidc-client-secret: hunter2, token-auth-file: /etc/tokens.csv}
  storage:
    type: kine
    kine:
      dataSource: mysql://atoll:hunter2@tcp(192.0.2.20:3306)/atoll
      extraArgs: {endpoint: "postgres://atoll:a/hunter2@192.0.2.20"}
      rawArgs: [--password, hunter2, --password=hunter2, --endpoint, "postgres://h?password=hunter2", --debug]
  network:
    calico:
      envVars: {KEY: hunter2}
    coreDNS:
      patches:
      - target: {kind: ConfigMap, name: coredns}
        patch: {type: MergePatch, content: "data: {key: hunter2}"}
    controlPlaneLoadBalancing:
      enabled: true
      keepalived:
        vrrpInstances:
        - {virtualIPs: [192.0.2.100/24], authPass: hunter2}
  backup:
    copies:
      s3: {endpoint: "https://s3.example.com", bucket: backups, accessKeyID: me, secretAccessKey: hunter2}
  extensions:
    helm:
      repositories:
      - {name: a, url: "https://me:hunter2@charts.example.com", username: me, password: hunter2}
      charts:
      - {name: a, chartname: a/a, namespace: a, values: "password: hunter2"}
