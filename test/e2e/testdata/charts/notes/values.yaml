text: default
