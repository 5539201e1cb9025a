clusterNetwork:
  type: object
  additionalProperties: false
  properties:
    pods: &range
      type: object
      additionalProperties: false
      required: [cidrBlocks]
      properties:
        cidrBlocks: {type: array, minItems: 1, maxItems: 1, items: {type: string}}
    services: *range
clusterLabels: &texts {type: object, additionalProperties: {type: string}}
clusterAnnotations: *texts
clusterIdentity: {type: object, description: Filled in from the Credential.}
controlPlaneEndpointIP: {type: string, description: A free address that the controllers hold in turn. It may have a prefix length.}
ipamEnabled: {const: false}
repair:
  type: object
  additionalProperties: false
  properties:
    perHour: {type: integer, minimum: 1}
    unhealthyAfter: {type: string}
backup:
  type: object
  additionalProperties: false
  properties:
    disabled: {type: boolean}
    every: {type: string}
    keep: {type: integer, minimum: 1}
