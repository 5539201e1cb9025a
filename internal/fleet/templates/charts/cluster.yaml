{{- $own := get .Values .Chart.Annotations.section }}
{{- $config := deepCopy ($own.config | default dict) }}
{{- $network := dict "podCIDR" (first .Values.clusterNetwork.pods.cidrBlocks) "serviceCIDR" (first .Values.clusterNetwork.services.cidrBlocks) }}
{{- $_ := merge $config (pick $own "api" "network") (dict "network" $network) }}
apiVersion: fleet.atoll.dev/v1alpha1
kind: Cluster
metadata:
  name: {{ toJson .Release.Name }}
  labels: {{ toJson .Values.clusterLabels }}
  annotations: {{ toJson .Values.clusterAnnotations }}
spec:
  distribution: {{ .Chart.Annotations.distribution }}
  version: {{ toJson ($own.version | default "") }}
  {{- with .Values.controlPlaneEndpointIP }}
  virtualIP: {{ contains "/" . | ternary . (printf "%s/%v" . (dig "proxmox" "prefix" 24 $.Values.AsMap)) | toJson }}
  {{- end }}
  config: {{ toJson $config }}
  repair: {{ toJson .Values.repair }}
  backup: {{ toJson .Values.backup }}
