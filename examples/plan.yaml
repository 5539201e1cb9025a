# Brings a kit's images and executable to all hosts. `atoll update serve` prints the paths and the checksums.
apiVersion: autopilot.k0sproject.io/v1beta2
kind: Plan
metadata:
  name: autopilot
spec:
  commands:
    - airgapupdate:
        version: v1.37.2+atoll.1
        platforms:
          linux-amd64:
            url: http://192.0.2.5:8180/-/site.kit/linux-amd64/atoll-v1.37.2+atoll.1.tar
            sha256: "0000000000000000000000000000000000000000000000000000000000000000"
        workers:
          discovery: {selector: {}}
          limits: {concurrent: 5}
    - k0supdate:
        version: v1.37.2+atoll.1
        platforms:
          linux-amd64:
            url: http://192.0.2.5:8180/-/site.kit/linux-amd64/atoll
            sha256: "0000000000000000000000000000000000000000000000000000000000000000"
        targets:
          controllers:
            discovery: {selector: {}}
          workers:
            discovery: {selector: {}}
