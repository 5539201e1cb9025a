package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"atoll.dev/atoll/api/fleet/v1alpha1"
	"atoll.dev/atoll/api/k0sctl/v1beta1"
	"atoll.dev/atoll/internal/fleet/bootstrap"
	"atoll.dev/atoll/internal/fleet/objects"
	"atoll.dev/atoll/internal/remote"
)

const contactLimit = 4 * time.Second

func (s *pass) host(ctx context.Context, m machine) (h bootstrap.Host, err error) {
	i := infra(m)
	h = bootstrap.Host{
		Make: m.Spec.Make, Name: m.Name, Key: s.Seed.Key(s.key), PrivateAddress: i.PrivateAddress,
		SSH:    v1beta1.SSH{Address: i.Address, Port: i.Port, User: i.User, HostKey: cmp.Or(i.HostKey, m.Status.Node.HostKey)},
		Leaves: leaves(m), AbandonVolumes: v1alpha1.Marked(m, v1alpha1.AbandonVolumesAnnotation),
		Gone: isLost(m) || i.State == v1alpha1.Stopped || i.Address == "" || m.Status.Node.HostKey == "",
	}
	if i.Existing {
		h.Key, err = s.loginKey(ctx, client.ObjectKey{Namespace: m.Namespace, Name: m.Spec.Identity})
	}
	return h, err
}

// loginKey remembers each key for the cluster's end, as people delete the Secret with the same command as the deployment.
func (s *pass) loginKey(ctx context.Context, secret client.ObjectKey) (ssh.Signer, error) {
	key, err := s.readLoginKey(ctx, secret)
	if err == nil {
		s.loginKeys.Store(secret, key)
	} else if last, known := s.loginKeys.Load(secret); known && apierrors.IsNotFound(err) && v1alpha1.Marked(s.cluster, v1alpha1.DestroyAnnotation) {
		return last.(ssh.Signer), nil
	}
	return key, err
}

func (s *pass) readLoginKey(ctx context.Context, secret client.ObjectKey) (ssh.Signer, error) {
	identity, err := objects.Identity(ctx, s, secret.Namespace, secret.Name)
	if err != nil {
		return nil, err
	}
	key, err := ssh.ParsePrivateKey([]byte(cmp.Or(string(identity["value"]), string(identity[corev1.SSHAuthPrivateKey]))))
	if err != nil {
		return nil, fmt.Errorf("the credential's Secret needs a private SSH key without a passphrase, under the key value: %w", err)
	}
	return key, nil
}

// meet pins the host key of each machine that has come up, and returns all that have one or that the cluster must forget.
func (s *pass) meet(ctx context.Context) (met []bootstrap.Host, err error) {
	var calls sync.WaitGroup
	for _, m := range s.machines {
		if m.Status.Node.HostKey != "" || infra(m).State != v1alpha1.Running || leaves(m) {
			continue
		}
		calls.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, contactLimit)
			defer cancel()
			h, err := s.host(ctx, m)
			if err == nil {
				m.Status.Node.HostKey, err = remote.FirstContact(ctx, remote.SSH{Address: h.SSH.Address, Port: h.SSH.Port, User: h.SSH.User}, h.Key)
			}
			s.noteSilence(m, err)
		})
	}
	calls.Wait()
	for _, m := range s.machines {
		if node := m.Status.Node; node.HostKey != "" || leaves(m) && (node.Joined || wasAdopted(m)) {
			h, failure := s.host(ctx, m)
			met, err = append(met, h), cmp.Or(err, failure)
		}
	}
	// Pinned before it is relied on.
	return met, errors.Join(err, s.save(ctx))
}

func (s *pass) noteSilence(m machine, cause error) {
	node := &m.Status.Node
	if cause == nil {
		node.SilentSince = nil
		return
	}
	// The port from which it was dialled would make each failure news.
	text := objects.Line(cause)
	if before, after, found := strings.Cut(text, "->"); found {
		text = before[:strings.LastIndex(before, " ")+1] + after
	}
	node.Ready, node.Message, node.SilentSince = false, "it does not answer: "+text, cmp.Or(node.SilentSince, new(metav1.NewTime(s.now)))
}

// note takes a sight into the machines' records.
func (s *pass) note(sight bootstrap.Sight) {
	s.serves, s.cluster.Status.ID = sight.Serves, cmp.Or(s.cluster.Status.ID, sight.ID)
	for _, m := range s.machines {
		node := &m.Status.Node
		if sight.Serves {
			node.Volumes = sight.Volumes[m.Name]
		}
		switch seen, looked := sight.Hosts[m.Name]; {
		case !looked && node.HostKey == "" && infra(m).State == v1alpha1.Running:
		case !looked:
			node.Ready, node.SilentSince, node.Message = false, nil, ""
		case seen.Unreachable != nil:
			s.noteSilence(m, seen.Unreachable)
		case seen.Foreign != nil:
			node.Ready, node.SilentSince, node.Message = false, nil, objects.Line(seen.Foreign)
			s.needsPerson("%s: %s", m.Name, node.Message)
		default:
			node.SilentSince, node.Ready, node.Message, node.Version = nil, seen.Ready, seen.Trouble, seen.Version
			// A controller whose disk was wiped has still had the data, and its return is no reason to found a cluster.
			node.Joined = node.Joined || seen.Joined
		}
		// Then only its sshd is down, and its pods must not pay for that.
		if sight.NodesReady[m.Name] && infra(m).State == v1alpha1.Running {
			node.SilentSince, node.Joined = nil, true
		}
	}
}
