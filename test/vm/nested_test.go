package vm

import (
	"strings"
	"testing"
)

func TestLab(t *testing.T) {
	m := withPackage(t)
	const cgroups = "find /sys/fs/cgroup -name 'atoll*' -o -name 'kubepods*'"
	m.sh(t, `modprobe br_netfilter; atoll lab up --publish 8080:30080 --timeout 11m`)
	m.sh(t, `atoll lab load nginx.tar; atoll lab kubeconfig >kubeconfig; KUBECONFIG=kubeconfig atoll kubectl apply -f web.yaml`)
	m.awaitPage(t, "127.0.0.1:8080")
	m.sh(t, cgroups+" | grep atoll-lab.*/kubepods; atoll lab down")
	if left := m.sh(t, cgroups); left != "" {
		t.Errorf("the lab has left %s", left)
	}
}

func TestImage(t *testing.T) {
	m := newMachine(t, map[string]string{"image.tar": setting(t, "ATOLL_RELEASE") + ".oci.tar"})
	_, image, _ := strings.Cut(m.sh(t, "systemctl start docker; docker load -q -i image.tar"), "Loaded image: ")
	if _, err := m.try("docker run --rm " + image); err == nil || !strings.Contains(err.Error(), "--privileged") {
		t.Errorf("without privileges: %v", err)
	}
	m.sh(t, `mkdir images; cp nginx.tar images/
docker run -d --name node --hostname node --privileged -v /root/images:/var/lib/k0s/images \
	-e K0S_CONFIG='spec: {network: {podCIDR: 10.99.0.0/16, serviceCIDR: 10.98.0.0/16}}' -p 30080:30080 `+image+` k0s controller --single`)
	eventually(t, func() error {
		if m.sh(t, "docker inspect -f '{{.State.Running}}' node") != "true" {
			t.Fatal("the container has ended")
		}
		_, err := m.try("docker exec -i node kubectl apply -f - <web.yaml")
		return err
	})
	m.awaitPage(t, nodePort)
	m.sh(t, `docker exec node kubectl get pods -o wide | grep -F 10.99.; test ! -e /sys/fs/cgroup/kubepods; docker stop -t 120 node; [ "$(docker wait node)" = 0 ]; docker start node`)
	m.awaitPage(t, nodePort)
}
