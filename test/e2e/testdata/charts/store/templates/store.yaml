apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}
spec:
  selector: {matchLabels: {app: {{ .Release.Name }} }}
  template:
    metadata:
      labels: {app: {{ .Release.Name }} }
    spec:
      terminationGracePeriodSeconds: 0
      containers:
        - name: store
          image: {{ .Values.image }}
          {{- with .Values.pullPolicy }}
          imagePullPolicy: {{ . }}
          {{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .Release.Name }}-seed
  annotations: {helm.sh/hook: post-install}
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - {name: seed, image: "atoll.test/probe:1", args: [-say, seeded]}
