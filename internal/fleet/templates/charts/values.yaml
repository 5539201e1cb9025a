clusterNetwork:
  pods: {cidrBlocks: [10.244.0.0/16]}
  services: {cidrBlocks: [10.96.0.0/12]}
clusterLabels: {}
clusterAnnotations: {}
controlPlaneEndpointIP: ""
repair: {}
backup: {}
