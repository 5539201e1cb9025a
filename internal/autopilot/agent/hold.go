package agent

import (
	"sync"
	"time"

	"atoll.dev/atoll/internal/component"
	"atoll.dev/atoll/internal/host/layout"
	rolloutagent "atoll.dev/atoll/internal/rollout/agent"
	"atoll.dev/atoll/internal/rollout/kube"
)

// hold keeps evicted pods running until the proxies know of their replacements. It ends by itself, whatever becomes of the leader.
type hold struct {
	token  string
	resume func()
}

// follow returns the token once the kubelet has been paused for it.
func (h *hold) follow(token string, paths layout.Paths) string {
	if token == h.token {
		return token
	}
	if h.end(); token != "" {
		resume, err := rolloutagent.Pause(paths.PIDFile(component.Kubelet))
		if err != nil {
			return ""
		}
		resume = sync.OnceFunc(resume)
		limit := time.AfterFunc(kube.HoldLimit, resume)
		h.resume = func() {
			limit.Stop()
			resume()
		}
	}
	h.token = token
	return token
}

func (h *hold) end() {
	if h.resume != nil {
		h.resume()
		h.resume = nil
	}
}
