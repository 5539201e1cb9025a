{{- $own := get .Values .Chart.Annotations.section }}
{{- $roles := list }}
{{- range $i, $machine := .Values.machines }}
{{- $roles = append $roles ($machine.role | default (lt $i (int $.Values.controlPlaneNumber) | ternary "controller+worker" "worker")) }}
{{- end }}
{{- range $i, $machine := .Values.machines }}
{{- $role := index $roles $i }}
---
apiVersion: fleet.atoll.dev/v1alpha1
kind: Machine
metadata:
  name: {{ printf "%s-%s" $.Release.Name (.name | default (regexReplaceAll "[^a-z0-9]+" (lower .address) "-")) | toJson }}
spec:
  cluster: {{ toJson $.Release.Name }}
  role: {{ $role }}
  noTaints: {{ and (eq $role "controller+worker") (not (has "worker" $roles)) }}
  flags: {{ eq $role "worker" | ternary $own.workerArgs $own.cpArgs | default list | toJson }}
  provider: ssh
  settings: {{ pick . "address" "port" "user" "hostKey" "privateAddress" | toJson }}
{{- end }}
