# Updates all hosts early on Sunday, whenever the server has a newer version.
apiVersion: autopilot.k0sproject.io/v1beta2
kind: UpdateConfig
metadata:
  name: site
spec:
  updateServer: http://192.0.2.5:8180
  upgradeStrategy:
    type: periodic
    periodic:
      days: [Sunday]
      startTime: "03:00"
      length: 2h
