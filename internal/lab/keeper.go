package lab

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"

	"atoll.dev/atoll/internal/lab/cgroup"
	"atoll.dev/atoll/internal/lab/control"
	"atoll.dev/atoll/internal/lab/hostinit"
	"atoll.dev/atoll/internal/lab/network"
	"atoll.dev/atoll/internal/lab/nsthread"
	"atoll.dev/atoll/internal/lab/relay"
)

// The files that a keeper inherits.
const (
	machineNetworkFile = iota
	lifelineFile
)

// egressAddress is in the router's namespace.
var egressAddress = netip.MustParseAddrPort("127.0.0.1:1")

type keeperConfig struct {
	Dir         labDir
	Cgroup      cgroup.Group
	Egress      bool
	Nameservers []netip.AddrPort
	Ephemeral   bool
}

// keeperRequest is an order to the keeper. The zero value only asks whether it lives.
type keeperRequest struct {
	Boot   *hostinit.Config
	Listen *Forward
}

type keeperResponse struct {
	// Port is the one that Listen opened.
	Port uint16
}

// keeper is the process whose network namespace is the lab's router.
type keeper struct {
	keeperConfig
	// machine is the network namespace that the lab was started from.
	machine *os.File
	// lifeline is set for an ephemeral lab.
	lifeline *os.File
	// origin is the cgroup that the keeper was started in.
	origin   cgroup.Group
	listener net.Listener
}

func runKeeper() error {
	var k keeper
	if err := control.Setup(k.setup); err != nil {
		return err
	}
	abandoned := make(chan struct{})
	if k.Ephemeral {
		go func() {
			// A byte means Keep; the end of the pipe means the end of its owner.
			if _, err := k.lifeline.Read(make([]byte, 1)); errors.Is(err, io.EOF) {
				close(abandoned)
			}
		}()
	}
	calls := control.Requests[keeperRequest, keeperResponse](k.listener)
	for {
		select {
		case call, ok := <-calls:
			if !ok {
				return errors.New("the control socket failed")
			}
			call.Answer(k.handle(call.Request))
		case <-abandoned:
			return k.removeLab()
		}
	}
}

func (k *keeper) setup(config keeperConfig) (err error) {
	k.keeperConfig = config
	k.machine = control.Inherited(machineNetworkFile, "the machine's network")
	if k.Ephemeral {
		k.lifeline = control.Inherited(lifelineFile, "lifeline")
	}
	if k.origin, err = cgroup.Of(os.Getpid()); err != nil {
		return err
	}
	// From here on, whoever removes the lab finds this process.
	if err := k.Cgroup.Join(); err != nil {
		return err
	}
	if err := network.BuildRouter(); err != nil {
		return err
	}
	if k.Egress {
		if err := k.openEgress(); err != nil {
			return err
		}
	}
	k.listener, err = control.Listen(k.Dir.socket())
	return err
}

func (k *keeper) openEgress() error {
	outside := func(ctx context.Context, protocol string, to netip.AddrPort) (net.Conn, error) {
		return nsthread.Dial(ctx, k.machine, protocol, to)
	}
	nameservers := relay.MachineNameservers
	if len(k.Nameservers) > 0 {
		nameservers = func() []netip.AddrPort { return k.Nameservers }
	}
	for _, segment := range network.Segments() {
		if err := relay.DNS(segment.Router(), nameservers, outside); err != nil {
			return fmt.Errorf("relay DNS: %w", err)
		}
	}
	if err := relay.Egress(egressAddress, outside); err != nil {
		return fmt.Errorf("relay egress: %w", err)
	}
	return network.Divert(egressAddress)
}

func (k *keeper) handle(request keeperRequest) (response keeperResponse, err error) {
	switch {
	case request.Boot != nil:
		err = hostinit.Boot(context.Background(), *request.Boot)
	case request.Listen != nil:
		response.Port, err = k.listen(*request.Listen)
	}
	return response, err
}

func (k *keeper) removeLab() error {
	// Whoever holds the lock now must not wait for an answer. If they remove the lab, they kill this process.
	if err := k.listener.Close(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), removalTimeout)
	defer cancel()
	unlock, lockErr := k.Dir.lock(ctx)
	if lockErr == nil {
		defer unlock()
	}
	if err := cgroup.Leave(k.origin); err != nil {
		return err
	}
	if lockErr != nil || !k.Dir.marked() {
		_, err := k.Dir.endProcesses(ctx)
		return errors.Join(lockErr, err)
	}
	return k.Dir.destroy()
}
