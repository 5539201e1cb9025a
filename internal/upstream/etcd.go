package upstream

import "go.etcd.io/etcd/server/v3/etcdmain"

// Etcd runs an etcd member. It exits by itself on failure.
func Etcd(args []string) int {
	etcdmain.Main(append([]string{"etcd"}, args...))
	return 0
}
