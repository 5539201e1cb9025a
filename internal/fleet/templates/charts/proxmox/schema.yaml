controlPlaneNumber: {type: integer, enum: [1, 3, 5, 7]}
workersNumber: {type: integer, minimum: 0, maximum: 1000}
nameservers: &texts {type: array, items: {type: string}}
proxmox:
  type: object
  additionalProperties: false
  properties:
    nodes: *texts
    pool: {type: string}
    full: {type: boolean}
    storage: {type: string}
    addresses: *texts
    prefix: {type: integer}
    gateway: {type: string}
    firstID: {type: integer, minimum: 100}
worker:
  type: object
  additionalProperties: false
  properties: &machine
    vmTemplate: {type: [string, integer], description: The name or the ID of a template of Proxmox.}
    cpus: {type: integer, minimum: 1}
    memory: {type: integer, minimum: 512, description: MiB.}
    rootVolumeSize: {type: integer, minimum: 1, description: GiB.}
    network: {type: string, description: A bridge. Without it the template's stays.}
    vlan: {type: integer, minimum: 0, maximum: 4094}
    ssh:
      type: object
      additionalProperties: false
      properties: {user: {type: string}, publicKey: {type: string}}
controlPlane:
  type: object
  additionalProperties: false
  properties:
    <<: *machine
    runPods: {type: boolean}
