package v1beta1

import (
	"slices"
	"strconv"
	"strings"
	"unicode"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"atoll.dev/atoll/api/yamldoc"
)

// checker applies the rules to a decoded Cluster, and completes it.
type checker struct {
	node    yamldoc.Node
	cluster *Cluster
	around  Surroundings
}

func (c *checker) invalid(at yamldoc.Path, format string, args ...any) {
	c.node.Report(yamldoc.Invalid, at, format, args...)
}

func (c *checker) notice(at yamldoc.Path, format string, args ...any) {
	c.node.Report(yamldoc.Notice, at, format, args...)
}

// quote shows a value in a message, unless it may hold a password.
func quote(value string) string {
	const longest = 80
	if len(value) > longest || strings.ContainsAny(value, "@=") {
		return "the value"
	}
	return strconv.Quote(value)
}

func (c *checker) oneOf(at yamldoc.Path, value string, allowed ...string) {
	if slices.Contains(allowed, value) {
		return
	}
	advice := "use one of " + strings.Join(allowed, ", ")
	if meant, similar := yamldoc.Nearest(value, allowed); similar {
		advice = "did you mean " + strconv.Quote(meant) + "?"
	}
	if value == "" {
		c.invalid(at, "is required; %s", advice)
	} else {
		c.invalid(at, "%s is not known; %s", quote(value), advice)
	}
}

func (c *checker) oneLine(at yamldoc.Path, value string) {
	if strings.ContainsFunc(value, unicode.IsControl) {
		c.invalid(at, "holds a line break or a control character; write it on one line")
	}
}

// word checks a value that other programs take as one argument, and never as an option.
func (c *checker) word(at yamldoc.Path, value string) {
	if strings.HasPrefix(value, "-") || strings.ContainsFunc(value, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }) {
		c.invalid(at, `%s starts with "-" or holds a space; write only the name`, quote(value))
	}
}

func (c *checker) checkOptions() {
	const at yamldoc.Path = "spec.options"
	options := &c.cluster.Spec.Options
	drain := options.Drain
	for key, duration := range map[string]metav1.Duration{"timeout": drain.Timeout, "skipWaitForDeleteTimeout": drain.SkipWaitForDeleteTimeout} {
		if duration.Duration < 0 {
			c.invalid(at.Key("drain").Key(key), "is negative; write 0s or more")
		}
	}
	if _, err := labels.Parse(drain.PodSelector); err != nil {
		c.invalid(at+".drain.podSelector", "is not a label selector; write one such as app=web,tier!=db")
	}
	concurrency := options.Concurrency
	for key, bound := range map[string]int{"limit": concurrency.Limit, "uploads": concurrency.Uploads} {
		if bound < 0 {
			c.invalid(at.Key("concurrency").Key(key), "is negative; write 1 or more, or 0 for no bound")
		}
	}
	if percent := concurrency.WorkerDisruptionPercent; percent < 0 || percent > 100 {
		c.invalid(at+".concurrency.workerDisruptionPercent", "%d is out of range; use 0 to 100", percent)
	}
	c.checkEvictTaint(at.Key("evictTaint"), options.EvictTaint)
}

func (c *checker) checkEvictTaint(at yamldoc.Path, taint EvictTaint) {
	key, value, _ := strings.Cut(taint.Taint, "=")
	if strings.Contains(taint.Taint, ":") {
		c.invalid(at.Key("taint"), `holds an effect; move the part after ":" to the key "effect"`)
	} else if len(validation.IsQualifiedName(key))+len(validation.IsValidLabelValue(value)) > 0 {
		c.invalid(at.Key("taint"), "is not a taint; write key=value, such as example.com/evict=true")
	}
	c.oneOf(at.Key("effect"), taint.Effect, "NoExecute", "NoSchedule", "PreferNoSchedule")
	if c.node.Has(at) && !c.node.Has(at.Key("enabled")) && taint != Default().Spec.Options.EvictTaint {
		c.notice(at, `has no effect without "enabled: true"`)
	}
}
