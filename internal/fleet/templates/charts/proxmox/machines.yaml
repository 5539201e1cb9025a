{{- $own := get .Values .Chart.Annotations.section }}
{{- $alone := eq (int .Values.workersNumber) 0 }}
{{- $controller := or $alone .Values.controlPlane.runPods | ternary "controller+worker" "controller" }}
{{- range list
  (dict "name" "cp" "role" $controller "replicas" .Values.controlPlaneNumber "flags" $own.cpArgs "vm" .Values.controlPlane)
  (dict "name" "md" "role" "worker" "replicas" .Values.workersNumber "flags" $own.workerArgs "vm" .Values.worker) }}
{{- if or (gt (int .replicas) 0) .vm.vmTemplate }}
---
apiVersion: fleet.atoll.dev/v1alpha1
kind: MachinePool
metadata:
  name: {{ printf "%s-%s" $.Release.Name .name | toJson }}
spec:
  cluster: {{ toJson $.Release.Name }}
  replicas: {{ int .replicas }}
  role: {{ .role }}
  noTaints: {{ and $alone (eq .name "cp") }}
  flags: {{ toJson (.flags | default list) }}
  provider: proxmox
  size: {cpus: {{ int .vm.cpus }}, memoryMiB: {{ int .vm.memory }}, diskGiB: {{ int .vm.rootVolumeSize }}}
  settings:
    template: {{ kindIs "string" .vm.vmTemplate | ternary .vm.vmTemplate (int .vm.vmTemplate | toString) | toJson }}
    bridge: {{ toJson .vm.network }}
    vlan: {{ int .vm.vlan }}
    user: {{ toJson .vm.ssh.user }}
    publicKey: {{ toJson .vm.ssh.publicKey }}
    nameservers: {{ toJson $.Values.nameservers }}
  placement: {{ toJson $.Values.proxmox }}
{{- end }}
{{- end }}
