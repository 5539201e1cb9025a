k3s:
  type: object
  additionalProperties: false
  properties:
    version: {type: string, description: One of the manager's kits.}
    cpArgs: &flags {type: array, items: {type: string}}
    workerArgs: *flags
    api: {type: object}
