# Two clients of the database, of which the policies admit one.
{{- range list "clerk" "stranger" }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ . }} }
spec:
  selector: {matchLabels: {app: {{ . }} }}
  template:
    metadata: {labels: {app: {{ . }} }}
    spec:
      terminationGracePeriodSeconds: 0
      containers:
        - name: psql
          image: {{ $.Values.registry }}/shop/postgresql:1
          command: [busybox, sleep, "86400"]
          env:
            - {name: PGPASSWORD, valueFrom: {secretKeyRef: {name: database, key: password}}}
            - {name: PGCONNECT_TIMEOUT, value: "2"}
{{- end }}
