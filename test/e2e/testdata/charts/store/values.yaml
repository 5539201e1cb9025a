image: atoll.test/probe:1
