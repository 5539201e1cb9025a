controlPlaneNumber: 1
machines: []
