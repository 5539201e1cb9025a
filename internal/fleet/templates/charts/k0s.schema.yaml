k0s:
  type: object
  additionalProperties: false
  properties:
    version: {type: string, description: One of the manager's kits.}
    cpArgs: &flags {type: array, items: {type: string}}
    workerArgs: *flags
    api: {type: object}
    network: {type: object}
    config: {type: object, description: The spec of a k0s.yaml.}
