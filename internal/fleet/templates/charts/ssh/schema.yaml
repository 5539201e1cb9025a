controlPlaneNumber: {type: integer, enum: [1, 3, 5, 7], description: So many of the first machines are controllers unless they have a role.}
machines:
  type: array
  items:
    type: object
    additionalProperties: false
    required: [address]
    properties:
      name: {type: string}
      role: {enum: [controller, controller+worker, worker]}
      address: {type: string}
      port: {type: integer, minimum: 1, maximum: 65535}
      user: {type: string}
      useSudo: {const: true, description: Any user but root gets sudo.}
      hostKey: {type: string}
      privateAddress: {type: string}
