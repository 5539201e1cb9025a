apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
data:
  text: {{ .Chart.Version }} {{ .Values.text }}
---
apiVersion: atoll.test/v1
kind: Note
metadata:
  name: {{ .Release.Name }}
{{- with .Values.claim }}
---
# The release is not ready until the test makes a volume of this name.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ . }}
spec: {accessModes: [ReadWriteOnce], storageClassName: "", volumeName: {{ . }}, resources: {requests: {storage: 1Mi}}}
{{- end }}
