controlPlaneNumber: 3
workersNumber: 2
nameservers: []
proxmox: {prefix: 24}
controlPlane: {vmTemplate: "", cpus: 2, memory: 4096, rootVolumeSize: 30, network: "", vlan: 0, ssh: {user: atoll, publicKey: ""}, runPods: true}
worker: {vmTemplate: "", cpus: 2, memory: 4096, rootVolumeSize: 30, network: "", vlan: 0, ssh: {user: atoll, publicKey: ""}}
