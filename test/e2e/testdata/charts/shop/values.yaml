registry: ""
password: ""
