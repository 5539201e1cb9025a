package v1beta1

import (
	"maps"
	"regexp"
	"slices"
	"strings"
)

// ForPrinting returns a copy to marshal for "config create". It shares lists
// and maps with c.
func (c *ClusterConfig) ForPrinting(includeImages bool) *ClusterConfig {
	printed := *c
	// Two ports would suggest two balancers.
	if balancing := &printed.Spec.Network.NodeLocalLoadBalancing; balancing.Type != BalancerTraefik {
		balancing.Traefik = NodeLocalBalancer{}
	}
	if images := &printed.Spec.Images; !includeImages {
		*images = Images{}
	} else if images.DefaultPullPolicy == "" {
		images.DefaultPullPolicy = PullIfNotPresent
	}
	return &printed
}

const redacted = "REDACTED"

var (
	// secretWord matches a flag or parameter whose value is itself a secret,
	// but not one such as token-auth-file, which only says where to find one.
	secretWord = regexp.MustCompile(`(?i)(pass|passwd|password|secret|token|secret-key|access-key)(=|$)`)
	// urlWithUser is generous, because passwords are often left unescaped.
	urlWithUser = regexp.MustCompile(`://.*@`)
)

// Redacted returns a copy that is safe to show: without passwords, and without
// the free text that often holds some. It shares its other lists and maps with c.
func (c *ClusterConfig) Redacted() *ClusterConfig {
	safe := *c
	// kubectl keeps a whole copy of an applied object in an annotation.
	safe.Annotations = redactValues(safe.Annotations)
	spec, network := &safe.Spec, &safe.Spec.Network
	if kine := &spec.Storage.Kine; kine.Backend() != KineSQLite || holdsSecret(kine.DataSource) {
		kine.DataSource = string(kine.Backend()) + "://" + redacted
	}
	for _, args := range []*Args{
		&spec.API.Args, &spec.Storage.Etcd.Args, &spec.Storage.Kine.Args, &spec.ControllerManager.Args,
		&spec.Scheduler.Args, &network.KubeRouter.Args, &network.KubeProxy.Args,
	} {
		*args = args.redacted()
	}
	for _, patches := range []*[]Patch{
		&spec.MetricsServer.Patches, &network.CoreDNS.Patches, &network.KubeRouter.Patches,
		&network.KubeProxy.Patches, &network.Calico.Patches,
	} {
		editCopy(patches, func(p *Patch) { redact(&p.Patch.Content) })
	}
	if s3 := spec.Backup.Copies.S3; s3 != nil {
		spec.Backup.Copies.S3 = new(*s3)
		redact(&spec.Backup.Copies.S3.SecretAccessKey)
	}
	network.Calico.EnvVars = redactValues(network.Calico.EnvVars)
	editCopy(&network.ControlPlaneLoadBalancing.Keepalived.VRRPInstances, func(i *VRRPInstance) { redact(&i.AuthPass) })
	editCopy(&spec.Extensions.Helm.Repositories, func(r *HelmRepository) {
		redact(&r.Password)
		redactIfSecret(&r.URL)
	})
	editCopy(&spec.Extensions.Helm.Charts, func(chart *HelmChart) {
		redact(&chart.Values)
		redactIfSecret(&chart.ChartName)
	})
	return &safe
}

func (a Args) redacted() Args {
	safe := Args{ExtraArgs: maps.Clone(a.ExtraArgs), RawArgs: slices.Clone(a.RawArgs)}
	for name, value := range a.ExtraArgs {
		if holdsSecret(name + "=" + value) {
			safe.ExtraArgs[name] = redacted
		}
	}
	for i, arg := range a.RawArgs {
		flag, _, hasValue := strings.Cut(arg, "=")
		isFlag := strings.HasPrefix(arg, "-")
		followsSecretFlag := i > 0 && !strings.Contains(a.RawArgs[i-1], "=") && secretWord.MatchString(a.RawArgs[i-1])
		switch {
		case followsSecretFlag, !isFlag && holdsSecret(arg):
			safe.RawArgs[i] = redacted
		case hasValue && holdsSecret(arg):
			safe.RawArgs[i] = flag + "=" + redacted
		}
	}
	return safe
}

func holdsSecret(text string) bool {
	return secretWord.MatchString(text) || urlWithUser.MatchString(text)
}

func redact(text *string) {
	if *text != "" {
		*text = redacted
	}
}

func redactIfSecret(text *string) {
	if holdsSecret(*text) {
		*text = redacted
	}
}

func redactValues(values map[string]string) map[string]string {
	safe := maps.Clone(values)
	for key := range safe {
		safe[key] = redacted
	}
	return safe
}

// editCopy replaces a list with an edited copy, leaving the original as it was.
func editCopy[T any](list *[]T, edit func(*T)) {
	*list = slices.Clone(*list)
	for i := range *list {
		edit(&(*list)[i])
	}
}
